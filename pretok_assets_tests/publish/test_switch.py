"""Whenever a build is killed or the power fails, every reader finds one whole build."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from pretok_assets import Loader, verify
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_export_layouts import run_export

CHANGES = {"other rows": {"seed": 1}, "the same rows": {"card": {"description": "New words."}}}


class Disk:
    """What a power cut would leave: the files whose bytes, and whose every name, were synced."""

    def __init__(self, monkeypatch):
        self.bytes, self.names, fsync = {}, set(), os.fsync

        def recorded(descriptor):
            fsync(descriptor)
            path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
            if path.is_dir():
                self.names |= {(inode(path), each.name, inode(each)) for each in path.iterdir()}
            else:
                self.bytes[inode(path)] = path.read_bytes()

        monkeypatch.setattr(os, "fsync", recorded)

    def has_bytes(self, path):
        return self.bytes.get(inode(path)) == path.read_bytes()

    def keeps(self, path, below):
        steps = [step for step in (path, *path.parents) if below in step.parents]
        names = {(inode(step.parent), step.name, inode(step)) for step in steps}
        return self.has_bytes(path) and names <= self.names


def inode(path):
    return path.stat().st_ino


def files_listed(manifest):
    splits = manifest["splits"].values()
    rows = [file for split in splits for file in split["files"] + split["provenance"]]
    return rows + manifest["other_files"]


@pytest.mark.parametrize("change", CHANGES)
def test_no_reader_sees_a_mixture_after_any_file(tmp_path, renames, load_dataset, change):
    folder = toys.quick_build(toys.write_recipe(tmp_path, toys.words(20), shards=1))
    old, cuts = toys.rows_of(folder), []

    def cut(path):
        if folder in path.parents:
            cuts.append(shutil.copytree(folder, tmp_path / f"cut-{len(cuts)}"))

    renames.append(cut)
    new = toys.rows_of(toys.quick_build(toys.write_recipe(tmp_path, shards=1, **CHANGES[change])))
    renames.clear()
    seen = []
    for copy in cuts:
        streamed = load_dataset(str(copy), split="train", streaming=True)
        seen.append([row["input_ids"] for row in streamed])
        assert [batch["input_ids"][0].tolist() for batch in Loader(copy, 1)] == seen[-1]
        for manifest in copy.rglob("manifest.json"):
            for file in files_listed(json.loads(manifest.read_text())):
                assert (
                    hashlib.sha256((copy / file["path"]).read_bytes()).hexdigest() == file["sha256"]
                )
    assert (seen[0], seen[-1]) == (old, new)
    assert all(rows in (old, new) for rows in seen)
    for copy in cuts[-3:] if change == "other rows" else cuts[-7::3]:
        verify(copy, workers=1)
    assert [path.name for path in folder.glob(f"data/{Loader(folder, 1).build}/*.html")] == [
        "report.html"
    ]


@pytest.mark.usefixtures("without_checks")
def test_a_file_is_on_the_disk_before_it_is_named(tmp_path, renames, monkeypatch):
    disk, folder, named = Disk(monkeypatch), tmp_path / "builds/toy/dataset", []

    def require_kept(path):
        if folder not in path.parents:
            return
        assert disk.has_bytes(path), path
        if path.name == "manifest.json":
            listed = [folder / file["path"] for file in files_listed(json.loads(path.read_text()))]
            assert [file for file in listed if not disk.keeps(file, folder.parent)] == []
            named.append(path)
        elif path.name == "README.md" and named:
            assert disk.keeps(named[-1], folder.parent)

    renames.append(require_kept)
    for settings in ({}, *CHANGES.values()):
        toys.quick_build(toys.write_recipe(tmp_path, toys.words(20), **settings))
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert [file for file in files if not disk.keeps(file, folder.parent)] == []
    assert len(named) == 8


@pytest.mark.usefixtures("without_checks")
def test_an_export_is_on_the_disk_before_it_appears(tmp_path, renames, monkeypatch):
    toys.quick_build(recipe := toys.write_recipe(tmp_path, toys.words(20)))
    disk, to, kept = Disk(monkeypatch), tmp_path / "to", []

    def look(path):
        if path == to:
            kept.extend(disk.keeps(file, to) for file in to.rglob("*") if file.is_file())

    renames.append(look)
    done = run_export(recipe, "nanotron", to)
    assert kept == [True] * (len(done.files) + 1)
    assert disk.keeps(to / done.files[0], tmp_path)
