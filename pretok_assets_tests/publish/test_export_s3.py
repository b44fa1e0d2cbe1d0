"""What is printed for an export on S3 can be followed by a trainer."""

import json
import shlex
from fnmatch import fnmatch
from itertools import pairwise

import pytest
import yaml

from pretok_assets.errors import RecipeError
from pretok_assets.io.markers import EXPORT_RECORD
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_export_layouts import MIXED_TEXTS, PHASED, run_export
from pretok_assets_tests.s3 import Fault


def copy_as_printed(export, folder):
    """Stands in for the `aws s3 cp` in the printed comment. Gives the folder that it makes."""
    (command,) = (line for line in export.configuration.splitlines() if "aws s3 cp" in line)
    _, _, _, _, recursive, url, to, *options = shlex.split(command)
    assert {recursive, *options[::2]} == {"--recursive", "--exclude"}
    for name in Store.at(url).listing(""):
        if not any(fnmatch(name, pattern) for pattern in options[1::2]):
            Store.at(folder / to).write(name, Store.at(url).read(name))
    return folder / to


def test_megatron_is_given_local_paths_for_all_but_the_tokens(tmp_path, s3_prefix, without_checks):
    toys.quick_build(recipe := toys.write_recipe(tmp_path, MIXED_TEXTS, shards=1, **PHASED))
    done = run_export(recipe, "megatron", f"{s3_prefix}/an export")
    copy, (_, *phases) = copy_as_printed(done, tmp_path), done.configuration.split("\n\n")
    assert (len(phases), list(copy.rglob("*.bin"))) == (2, [])
    for phase in phases:
        words = shlex.split(phase.replace("\\\n", ""), comments=True)
        paths = {flag: tmp_path / value for flag, value in pairwise(words)}
        _, prefix = json.loads(paths["--per-split-data-args-path"].read_text())["train"]
        assert prefix.startswith(f"{done.folder}/train/")
        assert (paths["--tokenizer-model"] / "tokenizer.json").is_file()
        assert paths["--object-storage-cache-path"].parent == copy
        assert paths["--data-cache-path"].parent == copy
        assert "--no-mmap-bin-files" in words


def rows_printed(export):
    """The files in the folder that nanotron is told to read."""
    (stage,) = yaml.safe_load(export.configuration)["data_stages"]
    folder = Store.at(stage["data"]["dataset"]["dataset_folder"])
    return {name: folder.read(name) for name in folder.listing("")}


@pytest.mark.usefixtures("without_checks")
def test_printed_lines_never_lead_to_a_part_of_an_export(tmp_path, s3_prefix, s3_proxy):
    def export(texts):
        toys.quick_build(recipe := toys.write_recipe(tmp_path, texts))
        return run_export(recipe, "nanotron", s3_prefix)

    first = export(toys.words(30))
    whole, record = rows_printed(first), Store(s3_prefix).read(EXPORT_RECORD)
    s3_proxy.fault = lambda sent: Fault(403, "AccessDenied") if ".index" in sent.path else None
    for texts in (toys.words(30), toys.words(40, seed=1)):
        with pytest.raises(PermissionError):
            export(texts)
    s3_proxy.fault = lambda _: None
    assert (rows_printed(first), Store(s3_prefix).read(EXPORT_RECORD)) == (whole, record)
    second = export(toys.words(40, seed=1))
    assert rows_printed(first) == whole != rows_printed(second)
    assert len(rows_printed(second)) == sum(name.startswith("train/") for name in second.files)
    assert export(toys.words(30)) == first


@pytest.mark.usefixtures("without_checks")
def test_an_export_that_lies_in_the_prefix_itself_is_not_left_to_go_stale(tmp_path, s3_prefix):
    toys.quick_build(recipe := toys.write_recipe(tmp_path, toys.words(9)))
    run_export(recipe, "olmo", tmp_path / "to")
    for name, content in toys.contents_of(tmp_path / "to").items():
        Store(s3_prefix).write(name, content)
    with pytest.raises(RecipeError, match="cannot replace"):
        run_export(recipe, "olmo", s3_prefix)
