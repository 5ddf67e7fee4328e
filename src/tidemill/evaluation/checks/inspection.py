"""All checks of a run's deliveries, as one task for a worker."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from tidemill.evaluation.checks.excerpts import Excerpt
from tidemill.evaluation.checks.faults import Fault
from tidemill.evaluation.checks.inputs import InputCheck
from tidemill.evaluation.checks.link import Correlation, class_faults, link_faults, link_in
from tidemill.evaluation.checks.rows import Rows, periods, rows_of, together
from tidemill.evaluation.checks.targets import blanked_class, target_faults
from tidemill.evaluation.scoring import Scorer

EARLIER_DELIVERIES = 12
_LEARNED_ROWS = 5000
_SMALL_ROWS = 1000
_FEWEST_EVENTS = 15


@dataclass(frozen=True)
class Inspection:
    """Each excerpt is of one delivery, and the oldest comes first."""

    new: Sequence[Excerpt]
    learned: Sequence[Excerpt]
    held_out: Sequence[Excerpt]
    """Recent rows that the scorer was not trained on."""
    scorer: Scorer
    blanked: Sequence[float] = ()
    """For each new delivery, by how much more of its file than of the last one learned had no target."""


def inspect(inspection: Inspection) -> list[list[Fault]]:
    """The faults of each new delivery."""
    scorer = inspection.scorer

    def read(excerpt: Excerpt) -> Rows:
        return rows_of(excerpt.read(scorer.store), scorer, excerpt.total)

    checker = Checker([*map(read, inspection.learned)], [*map(read, inspection.held_out)], scorer)
    found: list[list[Fault]] = []
    sound: deque[Rows] = deque(maxlen=EARLIER_DELIVERIES)
    small: dict[int, Rows] = {}
    blanked = dict(enumerate(inspection.blanked))
    for index, new in enumerate(map(read, inspection.new)):
        found.append(checker.faults(new, sound, blanked.get(index, 0.0)))
        if not found[-1]:
            sound.append(new)
            if new.total < _SMALL_ROWS and sum(map(len, small.values())) < _LEARNED_ROWS:
                small[index] = new
    # Files that are each too small to tell may be plainly spoilt together. A change may just have added up.
    if len(small) > 1:
        joint = [each for each in checker.faults(together([*small.values()])) if not each.change]
        for index in small:
            found[index] = [Fault(f"in {len(small)} small files together, {each.message}") for each in joint]
    return found


class Checker:
    def __init__(self, history: list[Rows], held_out: Sequence[Rows], scorer: Scorer) -> None:
        self._scorer, self._history = scorer, history
        self._learned = together(history).take(slice(-_LEARNED_ROWS, None))
        # A handful of events is learned by heart, and tells nothing of what is usual.
        has_learned = link_in(history).telling >= _FEWEST_EVENTS
        self._usual = link_in(held_out) if has_learned else Correlation()

    def faults(self, new: Rows, since: Sequence[Rows] = (), blanked: float = 0.0) -> list[Fault]:
        """`since` are sound deliveries that came after those learned, as in a backlog of several months."""
        earlier = periods([*self._history, *since], new.total)
        inputs = InputCheck(new, earlier, self._learned, self._usual, self._scorer)
        # A broken input throws the predictions, so the target would be blamed as well.
        if faults := [*inputs.faults()]:
            return faults
        links = chain(link_faults(new, earlier, self._usual, inputs.is_steady()), class_faults(new, earlier))
        faults = [*target_faults(new, earlier, self._learned), *islice(links, 1)]
        return faults or [*blanked_class(new, earlier, blanked)]
