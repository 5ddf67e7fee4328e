"""Looking at the store again and again, on a thread of its own, so that no request ever waits for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tidemill.errors import TidemillError
from tidemill.store.objects import first_line
from tidemill.versions.following import Follower


class Watcher:
    """`problem` is why the last look failed, if it did. Each change is told to `say` once."""

    def __init__(self, follower: Follower, say: Callable[[str], None]) -> None:
        self.follower, self._say = follower, say
        self.problem: str | None = None

    def look(self) -> None:
        earlier, has_changed = self.problem, False
        try:
            has_changed, self.problem = self.follower.refresh(), None
        except Exception as error:  # whatever is wrong with the store, the loaded version still works
            self.problem = first_line(error) if isinstance(error, TidemillError) else repr(error)
        model = self.follower.model
        if self.problem and not earlier:
            self._say(f"{self.problem} {f'Still serving version {model.version}.' if model else 'Waiting.'}")
        elif model and not self.problem and (has_changed or earlier):
            self._say(f"Serving version {model.version}.")

    @contextmanager
    def looking(self, seconds: float) -> Iterator[None]:
        ended = threading.Event()

        def keep_looking() -> None:
            while not ended.wait(seconds):
                self.look()

        # Nobody waits for it, since a store that doesn't answer would hold up the end.
        threading.Thread(target=keep_looking, name="tidemill-watcher", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
