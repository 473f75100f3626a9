"""Sorts HTTP traffic by what it is for."""

import re
from collections import Counter

import aiohttp

_PURPOSES = {
    "publishing keys": r"/keys/(upload|count|retire|rotate)|/capabilities",
    "fetching keys": r"/keys/(query|claim|rotating)",
    "sending room keys": r"/sendToDevice/|/ciphertexts/upload",
    "fetching ciphertexts": r"/ciphertexts/|/rosters/",
    "sending messages": r"/send/",
    "syncing": r"/sync|/messages|/filter",
}


def purpose_of(path: str) -> str:
    return next((purpose for purpose, pattern in _PURPOSES.items() if re.search(pattern, path)), "rooms")


def metered_session(totals: Counter[str]) -> aiohttp.ClientSession:
    """A session that adds the bytes of request and response bodies to `totals`, by purpose."""

    async def count(
        _: object, __: object, chunk: aiohttp.TraceRequestChunkSentParams | aiohttp.TraceResponseChunkReceivedParams
    ) -> None:
        totals[purpose_of(chunk.url.path)] += len(chunk.chunk)

    trace = aiohttp.TraceConfig()
    trace.on_request_chunk_sent.append(count)
    trace.on_response_chunk_received.append(count)
    return aiohttp.ClientSession(trace_configs=[trace])
