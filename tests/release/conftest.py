"""Every test here runs once for each past release."""

from pathlib import Path

import pytest

from release.releases import COMMITS, installed, working_tree
from release.stage import Peer, Stage


@pytest.fixture(scope="session", params=COMMITS, ids="release {}".format)
def release(request):
    return installed(request.param)


@pytest.fixture(scope="session")
def old(release):
    with Peer(release) as peer:
        yield peer


@pytest.fixture(scope="session")
def new():
    with Peer(working_tree()) as peer:
        yield peer


@pytest.fixture(params=["old first", "new first"])
def sides(request, old, new):
    """Both releases, in each order."""
    return (old, new) if request.param == "old first" else (new, old)


@pytest.fixture
async def stage(world):
    async with Stage(world) as stage:
        yield stage


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.release)
            # The limit is for the test alone, since the first one's fixtures may have to build a release.
            item.add_marker(pytest.mark.timeout(400, func_only=True))
