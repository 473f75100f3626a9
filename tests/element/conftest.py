"""Element's real interface in Chromium. Screenshots and console logs go to screenshots/, a folder for each test."""

import shutil
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from element.browser import APP, SCREENSHOTS, Browser
from element.people import People
from pqmatrix_loadtest.homeserver import Homeserver
from support.services import require

PAGE = APP / "www"


@pytest.fixture(scope="session")
def chromium():
    require(path := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    require(shutil.which("node") and (PAGE / "index.html").exists(), "Element's bundle (make test-element builds it)")
    return path


@pytest.fixture
def server(chromium):
    """A Synapse for each test, so that the users in the screenshots can have plain names."""
    with Homeserver() as server:
        yield server


@pytest.fixture
async def page_origin():
    async def user_content(_):
        return web.FileResponse(PAGE / "usercontent" / "index.html")

    app = web.Application()
    app.router.add_get("/usercontent/", user_content)
    app.router.add_static("/", PAGE)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("").origin())


@pytest.fixture
async def people(chromium, page_origin, world, request):
    pictures = SCREENSHOTS / request.node.name.removeprefix("test_")
    shutil.rmtree(pictures, ignore_errors=True)
    pictures.mkdir(parents=True)
    async with AsyncExitStack() as clean_up:
        browser = await Browser.start(chromium)
        clean_up.push_async_callback(browser.close)
        yield People(world, browser, page_origin, pictures, clean_up)
