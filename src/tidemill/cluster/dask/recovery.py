"""What a failed task means, and whether its work is done again: one policy for legs and for mapped tasks."""

from collections.abc import Callable

from tidemill.cluster.dask.internals import WorkerLostError
from tidemill.cluster.dask.membership import Membership
from tidemill.errors import PassingError
from tidemill.training.rank import LinkError

MOST_ATTEMPTS = 4


class Recovery:
    def __init__(self, membership: Membership, say: Callable[[str], None]) -> None:
        self._membership, self._say = membership, say
        self.count = 0
        self.in_use: set[str] = set()

    def lose(self, worker: str) -> None:
        """A loss counts once, however many tasks it took."""
        if worker in self.in_use:
            self.in_use.remove(worker)
            self.count += 1
            self._say(f"Lost worker {worker}. Its work is done again without it.")

    def allow_retry(self, name: str, worker: str, failure: Exception, attempt: int) -> None:
        """Raise, unless a task that failed like this is worth another attempt."""
        if isinstance(failure, WorkerLostError):
            self.lose(worker)
            if attempt == MOST_ATTEMPTS:
                raise kills_workers(name)
            return
        if not isinstance(failure, LinkError | PassingError):
            raise failure
        if attempt == MOST_ATTEMPTS:
            advice = ". A rerun resumes." * isinstance(failure, LinkError)
            raise PassingError(
                f"The same {name} task failed {attempt} times. The last time: {failure}{advice}"
            )
        reason = first_sentence(failure)
        if isinstance(failure, PassingError):
            self._membership.avoid(worker)
            reason = f"worker {worker} says: {reason}"
        self.count += 1
        self._say(f"Repeating the last {name} task: {reason}.")


def kills_workers(name: str) -> PassingError:
    return PassingError(
        f"The same {name} task lost its worker {MOST_ATTEMPTS} times in a row, so it is probably what kills "
        "them, most often by running out of memory. See the workers' logs; a rerun resumes."
    )


def first_sentence(message: object) -> str:
    """A failure without its advice, which is for a run that has stopped."""
    return str(message).partition(". ")[0].rstrip(".")
