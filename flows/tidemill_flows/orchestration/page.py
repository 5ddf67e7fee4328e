"""A flow run's page in the Prefect UI: its stages as tasks, its log, its progress and its artifacts."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from uuid import UUID

import httpx
from prefect import State, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext

from tidemill.progress import Progress, Result
from tidemill.wording import plain
from tidemill_flows.orchestration.states import EXPLAINED, CancelledRunError, state_of_error

_POST_SECONDS = 2.0


class RunPage(Progress):
    """Shows progress on the page of the flow run in which it is made, and passes it all on to `echo`.

    A thread posts the progress, so that a slow server can't hold up a leg.
    """

    def __init__(self, name: str, echo: Progress) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        self._run, self._name, self._echo, self._log = context.flow_run, name, echo, get_run_logger()
        self._client = get_client(sync_client=True)
        self._latest: ArtifactUpdate | None = None
        self._posted: ArtifactUpdate | None = None
        self._bar: UUID | None = None
        self._over, self._cancelled = threading.Event(), threading.Event()
        self._poster = threading.Thread(target=self._keep_posting, daemon=True)

    def __enter__(self) -> Self:
        self._poster.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._poster.join()

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        # Results go around Prefect, which would search them for futures, and log a traceback for bad input.
        results: list[Result] = []
        errors: list[BaseException] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def stage() -> State[None] | None:
            try:
                results.append(work())
            except EXPLAINED as error:
                errors.append(error)
                return state_of_error(error)
            return None

        state = stage(return_state=True)
        if errors:
            raise errors[0]
        if not results:
            state.result()
        return results[0]

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        self._echo.advance(activity, done, total, detail)
        share = done / total if total else 0.0
        # The list of a run's artifacts shows only the description.
        text = ", ".join(filter(None, [f"{activity} {share:.0%}" if total else activity, detail]))
        self._latest = ArtifactUpdate(data=round(100 * share, 1), description=text)
        self.pause(0)

    def say(self, message: str) -> None:
        self._echo.say(message)
        self._log.info("%s", plain(message))

    def pause(self, seconds: float) -> None:
        """Sleep, but raise as soon as the run is cancelled."""
        if self._cancelled.wait(seconds):
            raise CancelledRunError("Cancelled in the Prefect UI. The next run resumes this one.")

    def finish(self, state: State[None]) -> None:
        """Complete the progress bar, and log the final state's message, which is easy to miss."""
        (self._log.info if state.is_completed() else self._log.error)("%s", state.message)
        if self._latest and not state.is_cancelled() and state.name != "Failed":
            self._latest = ArtifactUpdate(data=100.0, description="done")

    def attach(self, kind: str, markdown: str, description: str) -> None:
        with suppress(httpx.HTTPError):
            self._create(kind, "markdown", markdown, description)

    def _create(self, kind: str, form: str, data: Any, description: str | None) -> UUID:
        # The UI lists the artifacts of one key together, run after run.
        key = re.sub(r"[^a-z0-9]+", "-", f"{kind} {self._name}".lower()).strip("-")
        artifact = ArtifactCreate(
            key=key, type=form, data=data, description=description, flow_run_id=self._run.id
        )
        return self._client.create_artifact(artifact).id

    def _keep_posting(self) -> None:
        over = False
        while not over:
            over = self._over.wait(_POST_SECONDS)
            with suppress(httpx.HTTPError):
                self._post()
                # A deployment's run is stopped by the runner that started it. Nobody watches over any other.
                if not over and not self._run.deployment_id:
                    state = self._client.read_flow_run(self._run.id).state
                    if state and (state.is_cancelling() or state.is_cancelled()):
                        self._cancelled.set()

    def _post(self) -> None:
        latest = self._latest
        if latest is None or latest is self._posted:
            return
        if self._bar:
            self._client.update_artifact(self._bar, latest)
        else:
            self._bar = self._create("progress", "progress", latest.data, latest.description)
        self._posted = latest
