"""Repeating the requests that Prefect answers with 503, because another of its writers had changed SQLite first.

Their transactions have been rolled back. Prefect's Python client would repeat them, but a script's may not.
Repeats take turns: together, they would keep undoing each other, and only one of each round would get through.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_MOST_SECONDS = 50


def retrying(app: App) -> App:
    turn = asyncio.Lock()

    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        received: list[Message] = []
        if await _answered(app, dict(scope), _replaying(received, receive), send):
            return None
        pause, deadline = _FIRST_PAUSE, time.monotonic() + _MOST_SECONDS
        while time.monotonic() < deadline:
            async with turn:
                if await _answered(app, dict(scope), _replaying(received, receive), send):
                    return None
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return await app(scope, _replaying(received, receive), send)

    return serve


def _replaying(received: list[Message], receive: Receive) -> Receive:
    again = iter(received.copy())

    async def replay() -> Message:
        if (message := next(again, None)) is None:
            received.append(message := await receive())
        return message

    return replay


async def _answered(app: App, scope: Message, receive: Receive, send: Send) -> bool:
    busy = False

    async def unless_busy(message: Message) -> None:
        nonlocal busy
        busy = busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
        if not busy:
            await send(message)

    try:
        await app(scope, receive, unless_busy)
    except Exception:
        # Starlette raises the database's error again once it has answered.
        if not busy:
            raise
    return not busy
