"""The three kinds of people in these tests: Element behind the proxy, Element alone, and a pqmatrix client."""

import nio

from element.browser import Window
from support.local_proxy import ProxyUser
from support.people import PASSWORD
from support.world import ok


def bare_name(user_id):
    """A full user id in Element's sign-in form would switch it to the real server."""
    return user_id[1:].partition(":")[0]


class People:
    def __init__(self, world, browser, page_origin, pictures, clean_up):
        self._world, self._browser, self._page_origin = world, browser, page_origin
        self._pictures, self._clean_up = pictures, clean_up

    async def behind_proxy(self, name):
        """A signed-in window and its `ProxyUser`, by the steps that docs/proxy.md gives."""
        user = await ProxyUser.create(self._world, name, allow_origin=self._page_origin, suffix="", start=False)
        self._clean_up.push_async_callback(user.close)
        await user.command("setup")
        await user.start()
        window = await self._open(name, user.user_id)
        await window.do("chooseHomeserver", user.url)
        await window.screenshot("sign-in")
        await window.do("signIn", bare_name(user.user_id), user.password)
        await window.screenshot("verify")
        await window.do("typeSecurityPhrase", user.password)
        await window.screenshot("phrase")
        await window.do("finishVerification")
        await window.do("setDisplayName", name.title())
        return window, user

    async def plain(self, name):
        """A window that is signed in at Synapse itself. As the account's first device it sets up cross-signing."""
        client = nio.AsyncClient(self._world.server.url)
        try:
            user_id = ok(await client.register(name, PASSWORD)).user_id
            ok(await client.set_displayname(name.title()))
            ok(await client.logout())
        finally:
            await client.close()
        window = await self._open(name, user_id)
        await window.do("signIn", bare_name(user_id), PASSWORD)
        return window

    async def peer(self, name):
        """A pqmatrix client whose owner has signed it."""
        client = await self._world.login(name)
        ok(await client.set_displayname(name.title()))
        await client.cross_sign()
        return client

    async def _open(self, name, user_id):
        window = Window(self._browser, name, user_id, self._pictures)
        self._clean_up.push_async_callback(window.save_evidence)
        await window.do("open", f"{self._page_origin}/index.html?homeserver={self._world.server.url}")
        return window
