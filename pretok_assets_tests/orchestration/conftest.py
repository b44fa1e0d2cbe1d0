import shutil

import dagster as dg
import pytest

from pretok_assets_tests.orchestration.location import Location, write_corpus
from pretok_assets_tests.publish.hub_stand_in import HubStandIn
from pretok_assets_tests.toys import quick_build


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def hub():
    with HubStandIn() as hub:
        yield hub


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    quick_build(write_corpus(folder))
    return folder


@pytest.fixture
def built(built_once, tmp_path, instance):
    """Makes a location on a finished store, of which Dagster has heard nothing."""

    def locate(**settings):
        shutil.copytree(built_once, tmp_path, dirs_exist_ok=True)
        # The copied sources have new times, so they are read again. The later stages are reused.
        quick_build(write_corpus(tmp_path, files=0))
        return Location(write_corpus(tmp_path, files=0, **settings), instance)

    return locate
