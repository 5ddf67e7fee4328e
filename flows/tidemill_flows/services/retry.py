"""Repeating the requests that Prefect answers with 503, because another of its writers had changed SQLite first.

Their transactions have been rolled back. Prefect's Python client would repeat them, but a script's may not.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def retrying(app: App) -> App:
    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        received: list[Message] = []
        for pause in _PAUSES:
            if await _answered(app, dict(scope), _replaying(received, receive), send):
                return None
            await asyncio.sleep(pause)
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
