"""What holds for every export: the gate, the ledger, the refusals and the folder."""

import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import get_args

import fsspec
import pytest

from pretok_assets.cli import main
from pretok_assets.cli.commands import ExportName
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io.markers import EXPORT_RECORD
from pretok_assets.pack.parts import PartGroup
from pretok_assets.publish.export import FORMATS, exporting
from pretok_assets.publish.export.folder import replacing
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_export_layouts import run_export
from pretok_assets_tests.toys import ROOMY, TINY

BY_ROW = {"split": {"by": "row", "test_fraction": 0.1}}
OF_DOCUMENTS = "llmc", "megatron", "nanogpt", "olmo"
TRAIN_ROWS = {"output": {"train_rows": 5}}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Shared, so no test may change it."""
    folder = tmp_path_factory.mktemp("built")
    recipe = toys.write_recipe(folder, toys.words(30), split={"test_fraction": 0.2})
    toys.quick_build(recipe)
    return recipe


@pytest.fixture
def own(built, tmp_path):
    """A copy of the store to spoil."""
    return shutil.copytree(built.parent / "builds/toy", tmp_path / "store")


def test_the_command_prints_the_configuration_or_the_record(built, tmp_path, monkeypatch, capfd):
    def pretok(*options):
        command = ["pretok", "export", str(built), "--to", str(tmp_path), "--workers", "1"]
        monkeypatch.setattr(sys, "argv", [*command, *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capfd.readouterr().out

    code, out = pretok("--format", "megatron")
    assert code == 0
    assert f"--per-split-data-args-path {tmp_path}/blend.json" in out
    record = json.loads((tmp_path / "pretok-export.json").read_text())
    assert f"--data-cache-path {tmp_path}-cache/{record['build']}-" in out
    assert out.endswith("--full-validation\n")
    _, out = pretok("--format", "olmo", "--json")
    assert json.loads(out) == json.loads((tmp_path / EXPORT_RECORD).read_text())
    assert json.loads(out)["finished"]
    assert pretok("--format", "mds")[0] == 2
    assert get_args(ExportName) == tuple(FORMATS)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        *(("nanotron", {"pack": {"mode": m}}, "pads") for m in ("chunk", "truncate", "best_fit")),
        *((name, BY_ROW, "split.by") for name in OF_DOCUMENTS),
        *((name, TRAIN_ROWS, "train_rows") for name in OF_DOCUMENTS),
        ("olmo", {"tokenize": {"eos": "none"}}, "EOS"),
    ],
)
def test_what_a_format_cannot_express_is_refused_before_any_work(tmp_path, name, settings, reason):
    recipe = toys.write_recipe(tmp_path, ["a"], **settings)
    with pytest.raises(RecipeError, match=f"Cannot export as {name}: .*{reason}"):
        run_export(recipe, name, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_an_export_never_builds(tmp_path):
    with pytest.raises(PretokError, match="Run `pretok build` first"):
        run_export(toys.write_recipe(tmp_path, ["a"]), "megatron", tmp_path / "to")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "recipe.yaml", "toy.json"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"seed": 1}, "missing or stale"),
        ({"checks": {"sql": [{"name": "no_spans", "query": "FROM spans"}]}}, "no_spans"),
    ],
)
def test_the_gate_stops_a_stale_or_failing_build(tmp_path, change, reason):
    toys.quick_build(toys.write_recipe(tmp_path, toys.words(10)))
    with pytest.raises(PretokError, match=reason):
        run_export(toys.write_recipe(tmp_path, **change), "megatron", tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_an_altered_dataset_is_refused_and_the_earlier_export_stays(built, own, tmp_path):
    run_export(built, "olmo", tmp_path / "to", out=own)
    before = toys.contents_of(tmp_path / "to")
    shutil.copy(toys.files_of(own / "dataset", "test")[0], toys.files_of(own / "dataset")[0])
    for name in FORMATS:
        with pytest.raises(PretokError, match="altered"):
            run_export(built, name, tmp_path / "to", out=own)
    assert toys.contents_of(tmp_path / "to") == before


@pytest.mark.parametrize("name", OF_DOCUMENTS)
def test_a_count_that_differs_from_the_ledger_leaves_no_data(built, tmp_path, monkeypatch, name):
    read = PartGroup.read
    monkeypatch.setattr(PartGroup, "read", lambda *given: islice(read(*given), 1, None))
    with pytest.raises(PretokError, match="train tokens where the ledger has"):
        run_export(built, name, tmp_path / "to")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "train/000007.bin", EXPORT_RECORD])
def test_a_folder_that_holds_something_else_is_left_alone(built, tmp_path, name, exported):
    if exported:
        run_export(built, "megatron", tmp_path)
    Store.at(tmp_path).write(name, b"mine")
    before = toys.contents_of(tmp_path)
    with pytest.raises(RecipeError, match="which pretok did not export"):
        run_export(built, "megatron", tmp_path)
    assert toys.contents_of(tmp_path) == before


@pytest.mark.parametrize(
    ("to", "reason"),
    [
        ("toy.json", "is a file"),
        ("data/export", "the source web reads"),
        ("builds/toy/dataset/export", "builds write to"),
        (".", "did not export"),
    ],
)
def test_a_target_that_would_harm_the_build_is_refused(built, to, reason):
    with pytest.raises(RecipeError, match=reason):
        run_export(built, "datasets", built.parent / to)


@pytest.mark.parametrize("earlier", [None, "olmo"])
def test_an_export_killed_at_any_rename_is_whole_or_absent(built, tmp_path, renames, earlier):
    """A copy of the parent folder after each rename is what a kill there would leave."""
    to, cuts = tmp_path / "parent/to", []
    if earlier:
        run_export(built, earlier, to)
    old = toys.contents_of(to)

    def cut(path):
        if to.parent in path.parents:
            cuts.append(shutil.copytree(to.parent, tmp_path / f"cut-{len(cuts)}"))

    renames.append(cut)
    files = run_export(built, "nanotron", to).files
    renames.clear()
    new = toys.contents_of(to)
    assert (new.keys(), list(to.parent.iterdir())) == ({*files, EXPORT_RECORD}, [to])
    found = [toys.contents_of(copy / "to") for copy in cuts]
    assert len(found) > len(files)
    assert found == [old] * (len(cuts) - 2) + [{}, new]
    for copy in cuts[-4:]:
        shutil.rmtree(to.parent)
        copy.rename(to.parent)
        run_export(built, "nanotron", to)
        assert (toys.contents_of(to), list(to.parent.iterdir())) == (new, [to])


def test_an_export_that_fails_at_its_last_rename_leaves_the_earlier_one(built, tmp_path, renames):
    def interrupt(path):
        if path.name == "old":
            raise KeyboardInterrupt

    run_export(built, "olmo", to := tmp_path / "to")
    before = toys.contents_of(tmp_path)
    renames.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_export(built, "nanotron", to)
    assert toys.contents_of(tmp_path) == before


def test_two_exports_to_one_folder_take_turns(tmp_path):
    def write(name, on_wait):
        with replacing(Store.at(tmp_path / "to"), on_wait) as new:
            new.write(EXPORT_RECORD, name)

    with ThreadPoolExecutor(1) as thread:
        with replacing(Store.at(tmp_path / "to"), pytest.fail):
            second = thread.submit(write, b"second", (waiting := threading.Event()).set)
            assert waiting.wait(30)
        second.result()
    assert toys.contents_of(tmp_path) == {f"to/{EXPORT_RECORD}": b"second"}


def test_a_file_that_is_put_in_the_folder_during_an_export_is_kept(built, tmp_path, monkeypatch):
    def intruding(*arguments, write=exporting._write_parts):
        Store.at(tmp_path).write("notes.txt", b"mine")
        return write(*arguments)

    monkeypatch.setattr(exporting, "_write_parts", intruding)
    with pytest.raises(RecipeError, match="which pretok did not export"):
        run_export(built, "olmo", tmp_path)
    assert toys.contents_of(tmp_path) == {"notes.txt": b"mine"}


def test_a_private_folder_behind_a_link_stays_private_and_linked(built, tmp_path):
    (real := tmp_path / "real").mkdir(mode=0o700)
    (link := tmp_path / "link").symlink_to(real)
    assert run_export(built, "olmo", link).folder == str(link)
    assert (link.readlink(), real.stat().st_mode & 0o777) == (real, 0o700)
    assert (real / EXPORT_RECORD).exists()


def test_a_folder_that_cannot_be_renamed_is_refused_with_one_that_can(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for to, reason in ((".", "current folder"), ("/proc", "mount point")):
        with pytest.raises(RecipeError, match=f"{reason}.*\n.*inside it"):
            run_export(built, "olmo", to)


@pytest.mark.usefixtures("without_checks")
def test_files_are_bounded_and_depend_on_neither_workers_nor_run_sizes(tmp_path):
    recipe, to = toys.write_recipe(tmp_path, toys.words(120), shards=1), tmp_path / "to"
    toys.quick_build(recipe, tmp_path / "roomy", sizes=ROOMY)
    toys.quick_build(recipe, tmp_path / "tiny", sizes=TINY)
    for name, suffix, width in (("olmo", "npy", 1), ("nanotron", "ds", 2)):
        run_export(recipe, name, to, out=tmp_path / "roomy", sizes=ROOMY, workers=2)
        first = toys.contents_of(to)
        run_export(recipe, name, to, out=tmp_path / "tiny", sizes=TINY)
        assert toys.contents_of(to / "train") == {
            path.removeprefix("train/"): content
            for path, content in first.items()
            if path.startswith("train/")
        }
        tokens = [path.stat().st_size // width for path in to.glob(f"train/*.{suffix}")]
        assert len(tokens) > 1
        assert max(tokens) < 1.25 * 16 * TINY.geometry.bucket_tokens


@pytest.mark.slow
def test_the_store_and_the_export_may_be_on_s3(tmp_path, s3_prefix):
    built = toys.write_recipe(tmp_path, toys.words(10), shards=1)
    store = toys.quick_build(built).parent
    fsspec.filesystem("s3").put(str(store), f"{s3_prefix}/store", recursive=True)
    target, local = Store.at(f"{s3_prefix}/to"), tmp_path / "to"
    for name in ("megatron", "datasets"):
        done = run_export(built, name, target.url, out=f"{s3_prefix}/store")
        run_export(built, name, local)
        assert set(Store(done.folder).listing("")) == {*done.files, EXPORT_RECORD}
        assert json.loads(target.read(EXPORT_RECORD)) == done.model_dump()
        for file in done.files:
            content = Store(done.folder).read(file).replace(done.folder.encode(), bytes(local))
            assert content == (local / file).read_bytes()
