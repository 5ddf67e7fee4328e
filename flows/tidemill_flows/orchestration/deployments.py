"""The deployments of `up`, and the Prefect runners that start their runs.

Each `train` deployment has a runner with room for one run. That keeps its runs apart without a concurrency limit
on the server, whose slot a crash would leave taken, and a run from the form waits instead of being dropped.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Self
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types import BANNED_CHARACTERS
from prefect.types.entrypoint import EntrypointType

from tidemill.config.settings import Config
from tidemill.errors import InputError, TidemillError
from tidemill_flows.orchestration import backlog
from tidemill_flows.orchestration.forms import Forms, flow_of, schema_of

_POLL_SECONDS = 2
_RECONNECT_SECONDS = 10
_OTHER_RUNS_AT_ONCE = 4

Deploy = Callable[[PrefectClient, Runner], Awaitable[UUID | None]]


def schedules_of(config: Config, path: str) -> list[CronSchedule]:
    """The schedules of a config's `train` deployment. This also refuses a name that Prefect would."""
    if banned := set(config.name) & set(BANNED_CHARACTERS):
        raise InputError(
            f"{path}: name is {config.name!r}, but a deployment's can't hold {min(banned)}. Change it."
        )
    cron = config.retrain.cron
    try:
        return [] if cron is None else [CronSchedule(cron=cron, timezone=config.retrain.timezone)]
    except ValueError:
        raise InputError(
            f'{path}: retrain.cron is {cron!r}, which is no schedule. "30 2 * * *" means 02:30 every day.'
        ) from None


class Deployments:
    """Serves the deployments of all configs from a thread of its own. On exit, runs in progress are cancelled."""

    def __init__(
        self, served: Sequence[tuple[Forms, list[CronSchedule]]], tell: Callable[[str], None]
    ) -> None:
        self._tell = tell
        self._runners: list[tuple[int, Deploy]] = [
            *((1, partial(self._deploy_training, *each)) for each in served),
            (_OTHER_RUNS_AT_ONCE, partial(self._deploy_others, [forms for forms, _ in served])),
        ]
        self._ready: list[Future[None]] = [Future() for _ in self._runners]
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve_all()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def wait_until_ready(self) -> None:
        for each in self._ready:
            if error := each.exception():
                raise TidemillError(f"Prefect didn't take the deployments: {error}") from error

    async def _serve_all(self) -> None:
        await asyncio.gather(
            *(self._serve(*each, ready) for each, ready in zip(self._runners, self._ready, strict=True))
        )

    async def _serve(self, limit: int, deploy: Deploy, ready: Future[None]) -> None:
        """A runner gives up when its server is away for a few seconds, and then a new one takes over."""
        while not self._stop.is_set():
            runner = Runner(
                query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=limit, pause_on_shutdown=False
            )
            serving = False
            try:
                async with get_client() as client:
                    scheduled = await deploy(client, runner)
                    serving = True
                    if not ready.done():
                        ready.set_result(None)
                    await self._run(runner, client, scheduled)
            except Exception as error:
                if not ready.done():
                    ready.set_exception(error)
                    return
                if serving:
                    self._tell("Lost the Prefect server. Runs go on once it is back.")
                await asyncio.to_thread(self._stop.wait, _RECONNECT_SECONDS)

    async def _run(self, runner: Runner, client: PrefectClient, scheduled: UUID | None) -> None:
        running = asyncio.create_task(runner.start(webserver=False))
        while not (await asyncio.wait([running], timeout=_POLL_SECONDS / 2))[0]:
            if self._stop.is_set() and runner.started:
                await runner.astop()
            elif scheduled and not runner.has_slots_available():
                with suppress(httpx.HTTPError):
                    await backlog.collapse(client, scheduled)
        await running

    async def _deploy_training(
        self, forms: Forms, schedules: list[CronSchedule], client: PrefectClient, runner: Runner
    ) -> UUID:
        # Deploying drops the ticks that are waiting, so they are looked at first.
        catch_up = None
        with suppress(ObjectNotFound):
            catch_up = await backlog.catch_up_parameters(
                client, (await client.read_deployment_by_name(f"train/{forms.name}")).id
            )
        deployment = await _deploy(client, runner, flow_of(forms.train), forms.name, schedules)
        if catch_up is not None:
            await client.create_flow_run_from_deployment(deployment, parameters=catch_up, tags=["catch-up"])
            self._tell(f"train/{forms.name}: Catching up on a run that was missed or cut short.")
        return deployment

    async def _deploy_others(self, served: Sequence[Forms], client: PrefectClient, runner: Runner) -> None:
        for forms in served:
            for form in (forms.ingest, forms.predict, forms.rollback):
                await backlog.end_orphans(
                    client, await _deploy(client, runner, flow_of(form), forms.name, [])
                )


async def _deploy(
    client: PrefectClient, runner: Runner, flow: Flow[..., Any], name: str, schedules: list[CronSchedule]
) -> UUID:
    deployment = await runner.aadd_flow(
        flow, name, schedules=schedules, entrypoint_type=EntrypointType.MODULE_PATH
    )
    await client.update_deployment(deployment, DeploymentUpdate(parameter_openapi_schema=schema_of(flow)))
    return deployment
