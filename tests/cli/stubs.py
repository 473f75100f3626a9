"""Answers that no honest server gives, and a proxy that gives them for chosen paths."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from support.proxy import Proxy
from support.world import World


def streaming(chunk, *, pause=0, headers=None, status=200):
    """A handler that repeats a chunk until the client hangs up."""

    async def handle(request):
        await (response := web.StreamResponse(status=status, headers=headers)).prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(chunk)
                await asyncio.sleep(pause)
        return response

    return handle


def answering(body, **options):
    async def handle(_):
        return web.Response(body=body, **options)

    return handle


class StubbingProxy(Proxy):
    """A handler in `stubs` takes the paths that match its pattern. If it returns None, the request goes on."""

    def __init__(self, upstream=""):
        super().__init__(upstream)
        self.stubs = {}

    @property
    def media_ids(self):
        return [upload.response["content_uri"].rpartition("/")[2] for upload in self.seen("/media/.*/upload")]

    def hold(self, pattern):
        """Keeps such requests waiting until the returned event is set."""
        release = asyncio.Event()

        async def wait(_):
            await release.wait()

        self.stubs[pattern] = wait
        return release

    async def _handle(self, request):
        for pattern, handle in list(self.stubs.items()):
            if re.search(pattern, request.path) and (response := await handle(request)) is not None:
                return response
        return await super()._handle(request) if self.upstream else web.Response(status=404)


@asynccontextmanager
async def stub_server():
    """Without a homeserver behind it."""
    await (server := StubbingProxy()).start()
    try:
        yield server
    finally:
        await server.stop()


def stubbing_world(server, folder):
    world = World(server, folder)
    world.proxy = StubbingProxy(server.url)
    return world
