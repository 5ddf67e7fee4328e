"""Which stored rows a run trains on and is scored on, and how its steps draw them."""

from collections.abc import Sequence

from tidemill.config.settings import Config
from tidemill.data.ingest.deliveries import Delivery, segments_of
from tidemill.data.sampling.chunks import count_rows, portions_of
from tidemill.data.sampling.order import Sampling
from tidemill.data.segments.segment import Segment, Side

# Fewer distinct held-out rows than this measure nothing, and the model can't spare them.
FEWEST_HELD_OUT = 30


class Selection:
    """The rows of the `new` deliveries, and of the `old` ones that the parent version has learned."""

    def __init__(self, config: Config, new: list[Delivery], old: list[Delivery]) -> None:
        self._config = config
        self.new_segments, earlier = self._in_order(new), self._in_order(old)
        segments = [*self.new_segments, *earlier]
        self.rows = count_rows(portions_of(segments, "train", "holdout"))
        self.holds_out = _can_spare_holdout(segments) and any(each.train_rows for each in segments)
        sides: tuple[Side, ...] = ("train",) if self.holds_out else ("train", "holdout")
        self.held_out: tuple[Side, ...] = ("holdout",) if self.holds_out else sides
        # A delivery of a row or two may fall wholly in the holdout.
        self._new = portions_of(self.new_segments, *sides) or portions_of(self.new_segments, "holdout")
        self._old = portions_of(earlier, *sides)
        self.new_rows, self.old_rows = count_rows(self._new), count_rows(self._old)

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

    def _in_order(self, deliveries: list[Delivery]) -> list[Segment]:
        """By content when rows are shuffled, so that no file's name or time changes the weights."""
        shuffle = self._config.training.shuffle
        return segments_of(sorted(deliveries, key=lambda each: each.digest) if shuffle else deliveries)


def _can_spare_holdout(segments: Sequence[Segment]) -> bool:
    distinct = [segment.distinct_holdout for segment in segments]
    # A handful of rows, much repeated, would be counted again in every segment.
    repeated = sum(segment.holdout_rows for segment in segments) > 2 * sum(distinct)
    return (max if repeated else sum)(distinct) >= FEWEST_HELD_OUT
