import os

import pytest


def require(present, service):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{service} IS NOT INSTALLED, so this test did not run")


def on(*servers):
    """Run a test on each of "sqlite", "postgres", "stock" (no module) and "defaults" (Synapse's and nio's own)."""
    return pytest.mark.parametrize("server", servers, indirect=True)


everywhere = on("sqlite", "postgres", "stock")
both_routes = on("sqlite", "stock")
both_databases = on("sqlite", "postgres")
with_either_peer = pytest.mark.parametrize("stock", [False, True], ids=["pq peer", "stock peer"])
