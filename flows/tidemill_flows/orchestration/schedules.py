"""The schedules of a `train` deployment. One is the config's, and all others belong to whoever added them."""

from __future__ import annotations

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.types import BANNED_CHARACTERS

from tidemill.config.settings import Config
from tidemill.errors import InputError

_SLUG = "config"


def schedule_of(config: Config, path: str) -> CronSchedule | None:
    """This also refuses a name that Prefect would."""
    if banned := set(config.name) & set(BANNED_CHARACTERS):
        raise InputError(
            f"{path}: name is {config.name!r}, but a deployment's can't hold {min(banned)}. Change it."
        )
    cron = config.retrain.cron
    try:
        return None if cron is None else CronSchedule(cron=cron, timezone=config.retrain.timezone)
    except ValueError:
        raise InputError(
            f'{path}: retrain.cron is {cron!r}, which is no schedule. "30 2 * * *" means 02:30 every day.'
        ) from None


def keep(client: SyncPrefectClient, deployment: DeploymentResponse, wanted: CronSchedule | None) -> None:
    """Give the config's schedule the config's times. If it was switched off or given parameters, it stays so."""
    ours = [each for each in deployment.schedules if each.slug == _SLUG]
    # Release 0.1.0 gave its own no slug.
    ours += [each for each in deployment.schedules if not each.slug and each.schedule == wanted]
    if not ours:
        if wanted:
            client.create_deployment_schedules(
                deployment.id, [DeploymentScheduleCreate(schedule=wanted, active=True, slug=_SLUG)]
            )
    elif not wanted:
        client.delete_deployment_schedule(deployment.id, ours[0].id)
    elif (ours[0].slug, ours[0].schedule) != (_SLUG, wanted):
        client.update_deployment_schedule(deployment.id, ours[0].id, schedule=wanted, slug=_SLUG)


def in_words(deployment: DeploymentResponse) -> str:
    listed = "; ".join(
        _times(each) + ", switched off" * (deployment.paused or not each.active)
        for each in deployment.schedules
    )
    return f"scheduled: {listed}" if listed else "not scheduled"


def _times(each: DeploymentSchedule) -> str:
    schedule = each.schedule
    if isinstance(schedule, CronSchedule):
        return f"{schedule.cron} ({schedule.timezone or 'UTC'})"
    return f"every {schedule.interval}" if isinstance(schedule, IntervalSchedule) else "by a recurrence rule"
