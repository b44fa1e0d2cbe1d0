import shutil

import pytest

from pretok_assets_tests import toys


@pytest.fixture(scope="session")
def sealed(tmp_path_factory):
    """Padded rows of 8, three to a row group and eleven to a file. No test may change it."""
    recipe = toys.write_recipe(
        tmp_path_factory.mktemp("sealed"),
        toys.words(60),
        pack={"mode": "best_fit"},
        split={"test_fraction": 0.2},
        output={"rows_per_file": 11, "columns": ["labels"]},
    )
    return toys.quick_build(recipe, sizes=toys.TINY)


@pytest.fixture
def folder(sealed, tmp_path):
    return shutil.copytree(sealed, tmp_path / "a copy [1]")
