"""Pause, Cancel and Delete. The UI only changes a run's record, so the run reads that and obeys it."""

from __future__ import annotations

import time
from contextlib import suppress

import httpx
from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound

from tidemill.errors import TidemillError

_SIGNAL_SECONDS = 5
_WAIT_SECONDS = 0.25


class StoppedError(TidemillError):
    """Somebody has taken the run out of Running. `state` is the one that it has now, or None if it is deleted."""

    def __init__(self, state: State[None] | None) -> None:
        self.state = state
        self.is_cancel = bool(state and state.is_cancelling())
        self.name = "Cancelled"
        if state is None:
            message = "Deleted in the Prefect UI, so the run has stopped."
        elif state.is_cancelling() or state.is_cancelled():
            message = "Cancelled in the Prefect UI."
        elif state.is_final():
            message = f"Marked {state.name} in Prefect, so the run has stopped."
        else:
            self.name = "Suspended"
            message = "Paused. The workers are free, and Resume goes on from the last checkpoint."
        super().__init__(message)


class Controls:
    """`look` may be called from any thread, and `obey` from the one that does the run's work."""

    def __init__(self, client: SyncPrefectClient, run: FlowRun) -> None:
        self._client, self._run = client, run
        self._is_held = False
        self.stop: StoppedError | None = None

    def look(self) -> None:
        """A server that doesn't answer stops no training."""
        with suppress(httpx.HTTPError):
            try:
                state = self._client.read_flow_run(self._run.id).state
            except ObjectNotFound:
                state = None
            # Unlike the UI's Pause, such a pause of the API's expects the same process to go on afterwards.
            self._is_held = bool(state and state.is_paused() and not state.state_details.pause_reschedule)
            if not (self.stop or self._is_held or (state and state.is_running())):
                self.stop = StoppedError(state)

    def obey(self) -> None:
        """Return only if the run may go on."""
        while self._is_held and not self.stop:
            time.sleep(_WAIT_SECONDS)
        if self.stop:
            if self.stop.is_cancel and self._run.deployment_id:
                # Its runner's SIGTERM is on its way. Amid Prefect's own code, that would be logged as a crash.
                time.sleep(_SIGNAL_SECONDS)
            raise self.stop
