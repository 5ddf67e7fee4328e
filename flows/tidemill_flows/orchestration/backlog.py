"""What a `train` deployment has left undone: runs that died with an earlier `up`, and ticks that were missed."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed


async def end_orphans(client: PrefectClient, deployment: UUID) -> list[FlowRun]:
    """End the runs that seem under way though nobody serves them. Returns those that were not being cancelled."""
    for run in await _runs(client, deployment, StateType.CANCELLING):
        await client.set_flow_run_state(run.id, Cancelled(), force=True)
    dead = await _runs(client, deployment, StateType.PENDING, StateType.RUNNING)
    for run in dead:
        await client.set_flow_run_state(
            run.id, Crashed(message="`tidemill up` died during this run."), force=True
        )
    return dead


async def catch_up_parameters(client: PrefectClient, deployment: UUID) -> dict[str, Any] | None:
    """The parameters of the one run that makes up for dead runs and missed ticks, if one is due.

    A dead run's are kept, since its checkpoint serves only a run with the same settings.
    """
    if dead := await end_orphans(client, deployment):
        return dead[-1].parameters
    return {} if await _missed_ticks(client, deployment) else None


async def collapse(client: PrefectClient, deployment: UUID) -> None:
    """Delete all missed ticks but the oldest, which is the one that the runner may be starting just now."""
    for run in (await _missed_ticks(client, deployment))[1:]:
        with suppress(ObjectNotFound):
            await client.delete_flow_run(run.id)


async def _missed_ticks(client: PrefectClient, deployment: UUID) -> list[FlowRun]:
    due = {"before_": datetime.now(UTC)}
    waiting = await _runs(client, deployment, StateType.SCHEDULED, expected_start_time=due)
    return [run for run in waiting if run.auto_scheduled and not run.run_count]


async def _runs(client: PrefectClient, deployment: UUID, *types: StateType, **more: Any) -> list[FlowRun]:
    wanted = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": types}}, **more}
    return await client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(wanted), sort=FlowRunSort.EXPECTED_START_TIME_ASC
    )
