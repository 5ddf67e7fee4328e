"""Work on each batch of a stream's files, spread over workers, with the results in the files' order.

Where a file can be cut into parts, the workers read them. Any other is read here, and they get its encoded batches.
The cuts follow the file alone, so the results don't depend on the workers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tidemill.data.features.file_stream import BadRows, Encoded, FileStream, OpenFile
from tidemill.data.features.screening import Screening
from tidemill.data.ingest.bad_rows import too_many
from tidemill.errors import InputError
from tidemill.executor import Result, Streamer, one_by_one
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Part

# Enough to repay a task, and few enough that the workers end together.
_PART_ROWS = 1 << 17


class _Reading(NamedTuple):
    file: OpenFile
    part: Part


@dataclass
class _Done:
    """What came of a task. A part's counts only once it is known to have begun at the start of a row."""

    results: list[Any]
    start: int = 0
    stop: int = 0
    bad: list[BadRow] = field(default_factory=list)
    screening: Screening = field(default_factory=Screening)
    error: InputError | None = None


@dataclass(frozen=True)
class Spread:
    """Where the work is done. Workers that don't `see_files` are sent every batch."""

    run: Streamer = one_by_one
    see_files: bool = True

    def map(self, name: str, work: Callable[[Encoded], Result], stream: FileStream) -> Iterator[Result]:
        """The result for each batch. It refuses what the stream itself would."""
        screening, handed_out, perform = Screening(), deque[_Reading | None](), partial(_perform, work)

        def tasks() -> Iterator[_Reading | Encoded]:
            for file in stream.files():
                rows = min(_PART_ROWS, limits.block_rows(2 * file.schema.outputs))
                parts = file.reader.short_parts(rows)
                readings = [_Reading(file, part) for part in parts if len(parts) > 1]
                if readings and self.see_files:
                    for reading in readings:
                        handed_out.append(reading)
                        yield reading
                else:
                    for batch in file.batches(screening, parts if readings else None):
                        handed_out.append(None)
                        yield batch

        bad, stop = None, 0
        for done in self.run(name, perform, tasks()):
            if reading := handed_out.popleft():
                if bad is None or bad.file is not reading.file:
                    bad, stop = BadRows(reading.file), done.start
                if done.start != stop:
                    # The cut fell inside a quoted field.
                    (done,) = self.run(name, perform, [_Reading(reading.file, Part(stop, reading.part.stop))])
                stop = done.stop
                bad.add(done.bad, done.start)
                if done.error:
                    raise done.error
                screening.merge(done.screening)
            yield from done.results
        stream.check(screening)


def _perform(work: Callable[[Encoded], Any], task: _Reading | Encoded) -> _Done:
    if isinstance(task, Encoded):
        return _Done([work(task)])
    file, part = task.file, task.file.reader.align(task.part)
    done = _Done([], part.start, max(part))
    try:
        for block in file.blocks(part):
            done.stop = block.stop or done.stop
            done.bad += block.bad.values()
            if too_many(done.bad, file.data):
                break
            done.results += map(work, file.encoded(block, done.screening))
    except InputError as error:
        done.error = error
    return done
