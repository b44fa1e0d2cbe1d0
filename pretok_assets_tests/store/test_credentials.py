"""A source's URL may hold a password or a signature. No file of a store ever does."""

import zlib
from contextlib import suppress
from dataclasses import replace

import dagster as dg
import pytest

from pretok_assets import PretokError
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
