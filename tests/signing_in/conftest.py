"""Two servers for all of these tests: one with single sign-on and passwords, and one with OAuth alone."""

import asyncio
import threading
import urllib.request
import warnings
import webbrowser

import aiohttp
import pytest

from cli.conftest import home, nobody  # noqa: F401
from pqmatrix._cli import sign_in
from pqmatrix._nio import oauth
from support.providers import Cas, OAuthHomeserver, OAuthProvider, SsoHomeserver


@pytest.fixture(scope="session")
def _sso_server():
    with Cas() as cas, SsoHomeserver(cas) as server:
        yield server


@pytest.fixture(scope="session")
def _oauth_server():
    with OAuthProvider() as provider, OAuthHomeserver(provider) as server:
        yield server


@pytest.fixture
def server(request):
    """OAuth, unless the test is marked by `on("sso")`. Each test has a new user at the provider."""
    server = request.getfixturevalue(f"_{getattr(request, 'param', 'oauth')}_server")
    server.provider.reset()
    return server


@pytest.fixture
def provider(server):
    return server.provider


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(oauth, "_SHORTEST_POLL_SECONDS", 0.05)
    monkeypatch.setattr(oauth, "_SLOW_DOWN_SECONDS", 0.05)
    # nio's default pickle key is not stretched.
    monkeypatch.setattr("secrets.token_urlsafe", lambda _: "DEFAULT_KEY")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pickle_key")
        yield


class Browser:
    """Follows redirects, as a browser does in which the user is signed in. `visit` can be replaced."""

    def __init__(self):
        self.opened, self.typed = [], []

    def visit(self, address):
        with urllib.request.urlopen(address) as page:
            return page.read().decode()

    def open(self, address):
        self.opened.append(address)
        self.visit(address)

    def type_in(self, address):
        """As the user does on another machine."""
        self.typed.append(address)
        threading.Thread(target=self.visit, args=[address]).start()


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    browser, print_address = Browser(), sign_in.print_address
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setattr(webbrowser, "open", browser.open)
    monkeypatch.setattr(sign_in, "print_address", lambda address: (print_address(address), browser.type_in(address)))
    return browser


@pytest.fixture
def is_accepted(server):
    async def ask(token):
        url, headers = f"{server.url}/_matrix/client/v3/account/whoami", {"Authorization": f"Bearer {token}"}
        async with aiohttp.request("GET", url, headers=headers) as response:
            return response.status == 200

    return ask


@pytest.fixture
def expiry_of(is_accepted):
    async def wait(token):
        while await is_accepted(token):
            await asyncio.sleep(0.1)

    return wait
