"""Which stored rows a run trains on and is scored on, and how its steps draw them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.rows import CountedRows
from tidemill.data.sampling.order import Sampling
from tidemill.data.segments.holdout import HeldOut, Holdout, Split
from tidemill.data.segments.identity import hash_alike, stored_basis
from tidemill.data.segments.portions import Portion, count_rows
from tidemill.data.segments.segment import Segment
from tidemill.executor import Mapper
from tidemill.versions.ledger import Ledger

# Fewer distinct held-out rows than this measure nothing, and the model can't spare them.
FEWEST_HELD_OUT = 30
_NOTABLE_REPEATS = 0.02

Portions = tuple[Portion, ...]


class SplitRows:
    """The rows that count while the corrections of some deliveries are `in_force`, on the two sides of a split."""

    def __init__(
        self, ledger: Ledger, in_force: Iterable[Delivery], split: Split, columns: Columns, run: Mapper
    ) -> None:
        self.split, self._store, self._run = split, ledger.store, run
        self._counted, self._holdout = (
            CountedRows(ledger.store, ledger.history, in_force),
            Holdout(split, columns),
        )
        self._sides: dict[Segment, HeldOut] = {}

    def all(self, deliveries: Iterable[Delivery]) -> Portions:
        return self._counted.portions(deliveries)

    def trained(self, portions: Portions) -> Portions:
        return _filled(
            each.where(~side.mask) for each, side in zip(portions, self.sides(portions), strict=True)
        )

    def held_out(self, portions: Portions) -> Portions:
        return _filled(
            each.where(side.mask) for each, side in zip(portions, self.sides(portions), strict=True)
        )

    def sides(self, portions: Portions) -> list[HeldOut]:
        unknown = [each.segment for each in portions if each.segment not in self._sides]
        self._sides |= self._holdout.of_segments(self._store, unknown, self._run)
        return [self._sides[each.segment] for each in portions]


def split_of(ledger: Ledger, version: int, columns: Columns) -> Split:
    """That of a version with these columns. One of format 1 was scored on the sides that its rows were stored on."""
    stored = Split(min(ledger.format_1_shares, default=0.0), columns.of_kind("ignored"), keeps_sides=True)
    return ledger.versions[version].split or stored


class Selection:
    """The rows of the `new` deliveries, and of those that the `parent` version, with its columns, has learned.

    Corrected rows are seldom a fair sample: they may be all the positives. So the rows that they came with are
    learned again beside them, and count as new.
    """

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        new: list[Delivery],
        columns: Columns,
        parent: tuple[int, Columns] | None,
        run: Mapper,
    ) -> None:
        self._config, self._ledger, self._columns = config, ledger, columns
        learned = ledger.learned(parent and parent[0])
        old = [each for each in ledger.usable() if each.number in learned]
        split = Split.asked(config.data, columns)
        if parent:
            inherited = split_of(ledger, *parent)
            split = replace(inherited, share=min(inherited.share, split.share))
        self.stored = stored = SplitRows(ledger, [*old, *new], split, columns, run)
        corrected = {number for each in new for number in each.corrects}
        self.revised = [each for each in old if each.number in corrected]
        self.arrived, revised, earlier = (
            stored.all(self._in_order(each))
            for each in (new, self.revised, [one for one in old if one.number not in corrected])
        )
        everything = self.arrived + revised + earlier
        self.rows = count_rows(everything)
        self.holds_out = _can_spare_holdout(stored, everything) and bool(stored.trained(everything))
        trained = stored.trained if self.holds_out else _filled
        # A delivery of a row or two may fall wholly in the holdout.
        self.trained_on = trained(self.arrived) or self.arrived
        self._new, self._old = self.trained_on + trained(revised), trained(earlier)
        if not self._new:
            self._new, self._old = self._old, ()
        self.new_rows, self.old_rows = count_rows(self._new), count_rows(self._old)

    @property
    def trained(self) -> Portions:
        """All training rows, new and old."""
        return self._new + self._old

    @property
    def novelty(self) -> float:
        """The share of the training rows that the parent has not seen."""
        return count_rows(self.trained_on) / (self.new_rows + self.old_rows + self._ledger.unstored_rows)

    @property
    def has_repeats(self) -> bool:
        """Whether a notable share of the new held-out rows have the inputs of another."""
        held = self.stored.held_out(self.arrived)
        return sum(side.distinct for side in self.stored.sides(held)) < (1 - _NOTABLE_REPEATS) * count_rows(
            held
        )

    @property
    def is_unseen(self) -> bool:
        """Whether no row that is scored has the inputs of one that is trained on."""
        return self.holds_out and not self._was_split_unevenly()

    def scored(self, deliveries: Iterable[Delivery]) -> Portions:
        """The held-out rows, or all where there are too few to hold any out."""
        portions = self.stored.all(sorted(deliveries, key=lambda each: each.digest))
        return self.stored.held_out(portions) if self.holds_out else portions

    def notes(self) -> Iterator[str]:
        if not self.holds_out:
            yield "Too few distinct rows to hold any out: all are trained on, so the scores are optimistic."
        elif self._was_split_unevenly():
            yield (
                "The stored rows were split under differing settings, so the scores may be optimistic. "
                "`tidemill train --fresh` splits them afresh."
            )
        if (share := self.stored.split.share) < self._config.data.holdout:
            yield (
                f"data.holdout stays at {share:g}, since the live version has learned all other rows. "
                "`tidemill train --fresh` holds out more."
            )

    def sampling(
        self, replayed: int, batch: int, shards: int, seed: tuple[int, ...], replicas: bool
    ) -> Sampling:
        """`replayed` old rows join the new ones in each epoch. With `replicas`, each shard takes a whole batch."""
        training = self._config.training
        return Sampling(
            new=self._new,
            old=self._old if replayed else (),
            replayed_rows=replayed,
            batch=batch * shards if replicas else batch,
            shards=shards,
            seed=seed,
            shuffle=training.shuffle,
            window=training.window,
            replicas=replicas,
        )

    def _in_order(self, deliveries: list[Delivery]) -> list[Delivery]:
        """By content when rows are shuffled, so that no file's name or time changes the weights."""
        return (
            sorted(deliveries, key=lambda each: each.digest) if self._config.training.shuffle else deliveries
        )

    def _was_split_unevenly(self) -> bool:
        """Format 1 split each file as it came, so a change of settings put equal inputs on both sides."""
        if not self.stored.split.keeps_sides:
            return False
        now = stored_basis(self._columns)
        bases = {segment.basis for each in self._ledger.usable() for segment in each.segments if segment.side}
        return len(self._ledger.format_1_shares) > 1 or not all(hash_alike(each, now) for each in bases)


def _filled(portions: Iterable[Portion]) -> Portions:
    return tuple(each for each in portions if each.rows)


def _can_spare_holdout(stored: SplitRows, portions: Portions) -> bool:
    held = stored.held_out(portions)
    distinct = [min(side.distinct, each.rows) for each, side in zip(held, stored.sides(held), strict=True)]
    # A handful of rows, much repeated, would be counted again in every segment.
    repeated = count_rows(held) > 2 * sum(distinct)
    return (max if repeated else sum)(distinct) >= FEWEST_HELD_OUT
