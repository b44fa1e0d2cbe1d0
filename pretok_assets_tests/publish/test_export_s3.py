"""What is printed for an export on S3 can be followed by a trainer."""

import json
import shlex
from fnmatch import fnmatch
from itertools import pairwise

from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_export_layouts import MIXED_TEXTS, PHASED, run_export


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
