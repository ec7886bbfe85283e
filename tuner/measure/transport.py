"""HTTP to one server. It is aiohttp here, since httpx spends several times as much on each event of a stream."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp


class Disconnected(Exception):
    """There was no connection, or it broke."""


class Transport:
    def __init__(self, url: str, key: str | None) -> None:
        self._url = url
        self._headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def open(self, route: str, body: Mapping[str, Any] | None) -> AsyncIterator[tuple[int, AsyncIterable[bytes]]]:
        """The status, and the bytes as they were sent. No proxy is used, and no redirect is followed."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),  # the server may close one as it is reused
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
        )
        method = "POST" if body else "GET"
        try:
            async with self._session.request(method, self._url + route, json=body, allow_redirects=False) as response:
                yield response.status, response.content.iter_any()
        except aiohttp.ClientError as error:
            raise Disconnected(str(error).rstrip(".")[:300]) from error

    async def close(self) -> None:
        if self._session:
            await self._session.close()
