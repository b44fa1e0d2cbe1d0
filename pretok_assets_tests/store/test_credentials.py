"""A URL may hold a password or a signature. No file of a store and no error ever does."""

import zlib
from contextlib import suppress
from dataclasses import replace
from traceback import format_exception

import dagster as dg
import pytest

from pretok_assets import Loader, PretokError
from pretok_assets.errors import named_failure
from pretok_assets.store.sealed import DatasetManifest
from pretok_assets_tests import toys
from pretok_assets_tests.orchestration.location import Location, shown_check
from pretok_assets_tests.sources.servers import Server, serving

SECRETS = b"a-password", b"a-signature"


@pytest.fixture
def web():
    with serving(Server()) as server:
        yield server


@pytest.fixture
def recipe(tmp_path, web):
    def url(name):
        texts = toys.words(12, seed=len(web.files), shortest=15)
        web.files[f"/{name}"] = toys.write_jsonl(tmp_path / "served" / name, texts).read_bytes()
        return f"{web.url.replace('//', '//ada:a-password@')}/{name}?sig=a-signature"

    (tmp_path / "list.txt").write_text("\n".join(url(f"{number}.jsonl") for number in range(3)))
    return toys.write_recipe(
        tmp_path,
        shards=1,
        sources=[{"name": "web", "path": url("one.jsonl")}, {"name": "list", "urls": "list.txt"}],
        decontaminate=[{"name": "quiz", "path": url("quiz.jsonl")}],
    )


def readings(content):
    """A file as it is, and any scratch page in it unpacked, however deeply it is nested."""
    yield content
    for start in (n for n in range(len(content)) if content[n : n + 2] == b"\x78\x01"):
        with suppress(zlib.error):
            yield from readings(zlib.decompressobj().decompress(content[start:]))


def test_no_file_that_a_build_writes_holds_a_credential(recipe, web, renames):
    written = {}
    renames.append(lambda path: written.update({str(path): path.read_bytes()}))
    toys.quick_build(recipe, sizes=replace(toys.ROOMY, sent_list_bytes=0))
    found = b"".join(each for content in written.values() for each in readings(content))
    pages = [content for name, content in written.items() if "/scratch/" in name]
    assert any(b"quiz.jsonl" in each for page in pages for each in readings(page))
    assert [secret for secret in SECRETS if secret in found] == []
    assert all("a-signature" in path and sent["Authorization"] for path, sent in web.requests)


def test_runs_that_do_not_list_the_sources_still_find_them(recipe, tmp_path):
    with dg.DagsterInstance.local_temp(str(tmp_path / "served")) as instance:
        location = Location(recipe, instance)
        assert location.run("raw_corpus").success
        (tmp_path / "list.txt").write_text((tmp_path / "list.txt").read_text() + "&renewed")
        assert location.run("sampled_subset", "benchmarks").success
        assert shown_check(instance, "benchmarks", "items_indexed").passed
    found = b"".join(toys.contents_of(tmp_path / "served").values())
    found += b"".join(toys.contents_of(location.store).values())
    assert [secret for secret in SECRETS if secret in found] == []


def test_a_stage_that_runs_alone_says_that_a_source_changed(recipe, web):
    with toys.session_on(recipe) as session:
        session.pin_corpus()
    web.files["/one.jsonl"] = web.files["/0.jsonl"]
    with (
        toys.session_on(recipe) as session,
        pytest.raises(PretokError, match=r"one\.jsonl was changed after raw_corpus"),
    ):
        session.make("sampled_subset", [0])


@pytest.mark.parametrize("ending", ["", "@0123456789abcdef", "?sig=a-signature"])
@pytest.mark.parametrize("manifest", [None, b"[]", b'{"format_version": 2}'])
def test_no_error_about_a_dataset_shows_a_credential(web, run, manifest, ending):
    if manifest:
        web.files["/x/manifest.json"] = manifest
    url = f"{web.url.replace('//', '//ada:a-password@')}/x{ending}"
    with pytest.raises(PretokError, match=r"127\.0\.0\.1") as caught:
        Loader(url, 1)
    commands = ["verify", url], ["trace", url, "--idx", 0], ["sql", url, "SELECT 1"]
    results = [run(*command) for command in commands]
    assert all(result.code for result in results)
    said = "".join([*format_exception(caught.value), *(r.out + r.err for r in results)])
    assert [secret for secret in SECRETS if secret in said.encode()] == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cret@bucket/a", "s3://***@bucket/a"),
        ("https://ada:p@ss@host/a?b=c&d=e", "https://***@host/a?***"),
        ("http://host:80/a@0123456789abcdef", None),
        ("hf://datasets/owner/name@main/part-?/day=1", None),
    ],
)
def test_an_error_hides_only_the_credentials_of_a_url(url, shown):
    assert str(PretokError(f"See {url} now")) == f"See {shown or url} now"
    assert str(named_failure(OSError("No"), f"read {url} now")).count(shown or url) == 1


@pytest.mark.parametrize(
    ("folder", "shown"),
    [("ftp://me:a-password@host/d", "ftp://me:***@host/d"), ("az://box@us/d", "az://box@us/d")],
)
def test_the_line_that_loads_a_build_has_no_password(folder, shown):
    manifest = DatasetManifest.model_construct(build="0" * 16, splits={"train": None})
    assert f'"{shown}/data/' in manifest.load_call(folder)
