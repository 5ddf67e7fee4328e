"""A flow run's page in the Prefect UI: its stages as tasks, its title, its log and its artifacts.

An open page asks again for the run's title every five seconds, and for its log while it is Running, but never for
its artifacts. So the title and the log carry the progress and the result.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Self
from uuid import UUID

import httpx
from prefect import State, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from tidemill.progress import Progress, Result
from tidemill.wording import plain
from tidemill_flows.orchestration.artifacts import Artifacts
from tidemill_flows.orchestration.controls import Controls
from tidemill_flows.orchestration.states import EXPLAINED, RunResult, result_of_error

_POST_SECONDS = 2.0
_REQUEST_SECONDS = 20
_REFRESH_SECONDS = 5.0
# Prefect sends a line within two seconds, and a busy browser asks late.
_LINGER_SECONDS = 10.0
_LONGEST_SILENCE = 600.0
_LONGEST_HEADLINE = 120
_SEPARATOR = " · "


class RunPage(Progress):
    """Shows progress on the page of the flow run in which it is made, and passes it all on to `echo`.

    A thread does the posting, so that a slow server can't hold up a leg. Once the run has been stopped in the UI,
    `stage`, `advance` and `wait` raise StoppedError.
    """

    def __init__(self, name: str, echo: Progress) -> None:
        context = FlowRunContext.get()
        assert context and context.flow_run
        self.run, self._echo, self._log = context.flow_run, echo, get_run_logger()
        self.client = get_client({"timeout": _REQUEST_SECONDS}, sync_client=True)
        self.controls = Controls(self.client, self.run)
        self.artifacts = Artifacts(self.client, name, self.run.id)
        self._headline = self._posted_headline = ""
        self._is_training, self._announced = False, 0.0
        self._bar: tuple[float, str] | None = None
        self._posted_bar: tuple[float, str] | None = None
        self._bar_id: UUID | None = None
        self._started = time.monotonic()
        self._line_due = self._started + _REFRESH_SECONDS
        self._over, self._posting = threading.Event(), threading.Lock()
        self._poster = threading.Thread(target=self._keep_posting, daemon=True)

    def __enter__(self) -> Self:
        self._poster.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._poster.join()

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        # A fresh look, since this stage may be the one that puts a version live.
        with _one_try():
            self.controls.look()
        self.controls.obey()
        if not self._announced:
            self._headline, self._is_training = name, False
        # Results go around Prefect, which would search them for futures, and log a traceback for bad input.
        results: list[Result] = []
        errors: list[BaseException] = []

        @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
        def stage() -> State[None] | None:
            try:
                results.append(work())
            except EXPLAINED as error:
                errors.append(error)
                return result_of_error(error).state
            return None

        state = stage(return_state=True)
        if errors:
            raise errors[0]
        if not results:
            state.result()
        return results[0]

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        self._echo.advance(activity, done, total, detail)
        # Between its legs, a training scores the holdout, and a finished step of another stage is no news.
        if activity == "train" or not (self._is_training or done == total):
            self._show(activity, done, total, detail)
        self.controls.obey()

    def say(self, message: str) -> None:
        self._echo.say(message)
        self._log.info("%s", plain(message))

    def wait(self, seconds: float, reason: str) -> None:
        """Sleep, but raise as soon as the run is stopped."""
        self._headline, end = reason, time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.controls.obey()
            time.sleep(min(left, 0.25))

    def announce(self, result: RunResult) -> None:
        """Show the result as soon as it is certain, though a stage may follow."""
        state = result.state
        level = logging.WARNING if result.needs_attention else logging.INFO
        self._log.log(logging.ERROR if state.is_failed() else level, "%s", state.message)
        self._headline, self._announced = result.headline or state.message or "", time.monotonic()
        if self._bar and not result.error:
            self._bar = 100.0, "done"

    def finish(self, result: RunResult) -> None:
        """Give an open page the time to fetch the result."""
        if not self._announced or result.error:
            self.announce(result)
        with _one_try():
            self._post()
        # The page of a briefer run may never have seen it Running, and a command's user has the terminal.
        was_watchable = self.run.deployment_id and time.monotonic() > self._started + _REFRESH_SECONDS
        if was_watchable and not result.state.is_cancelled():
            APILogWorker.drain_all(timeout=_REQUEST_SECONDS)
            time.sleep(max(self._announced + _LINGER_SECONDS - time.monotonic(), 0))
        with _one_try():
            self.controls.look()

    def _show(self, activity: str, done: int, total: int | None, detail: str) -> None:
        text = ", ".join(filter(None, [f"{activity} {done / total:.0%}" if total else activity, detail]))
        now, is_first_leg = time.monotonic(), activity == "train" and not self._is_training
        if now > self._line_due or is_first_leg or done == total:
            self._log.info("%s", plain(text))
            # Ever fewer, so that a day's run has a log that can still be read.
            self._line_due = now + min(max(_REFRESH_SECONDS, (now - self._started) / 10), _LONGEST_SILENCE)
        self._headline, self._is_training = text, activity == "train"
        if self._is_training and total:
            self._bar = round(100 * done / total, 1), text

    def _keep_posting(self) -> None:
        with _one_try():
            while not self._over.wait(_POST_SECONDS):
                self.controls.look()
                self._post()

    def _post(self) -> None:
        with self._posting, suppress(httpx.HTTPError):
            headline, bar = self._headline, self._bar
            if headline != self._posted_headline:
                # A run that is resumed or retried still has its last headline.
                name = self.run.name.partition(_SEPARATOR)[0]
                self.client.set_flow_run_name(self.run.id, f"{name}{_SEPARATOR}{_brief(headline)}")
                self._posted_headline = headline
            if bar and bar != self._posted_bar:
                if self._bar_id:
                    self.artifacts.update(self._bar_id, *bar)
                else:
                    self._bar_id = self.artifacts.create("progress", *bar, form="progress")
                self._posted_bar = bar


def _brief(headline: str) -> str:
    text = " ".join(plain(headline).split())
    return text if len(text) <= _LONGEST_HEADLINE else f"{text[:_LONGEST_HEADLINE]}…"


def _one_try() -> AbstractContextManager[object]:
    """Prefect's client would spend a minute on each request to a server that is away."""
    return temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0})
