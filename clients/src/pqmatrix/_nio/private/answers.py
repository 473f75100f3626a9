"""Reads a homeserver's answer within a limit. aiohttp's own `read` has none."""

import aiohttp

from ..._machine import limits


class AnswerTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"The server's answer is over the limit of {limit:,} bytes")


async def read_answer(response: aiohttp.ClientResponse, limit: int | None = None) -> bytes:
    """Counts the bytes after decompression. The response keeps the body, so its `read` and `json` work afterwards."""
    if response._body is None:
        chunks, size, limit = [], 0, min(limit or limits.MAX_ANSWER_BYTES, limits.MAX_ANSWER_BYTES)
        try:
            async for chunk in response.content.iter_any():
                chunks.append(chunk)
                if max(size := size + len(chunk), response.content_length or 0) > limit:
                    raise AnswerTooLarge(limit)
        except BaseException:
            chunks.clear()
            response.close()
            raise
        response._body = b"".join(chunks)
    return response._body
