"""What travels along the tree, and when, with the workers as threads that are linked by queues."""

from collections import Counter
from functools import partialmethod

import numpy as np
import pytest

from tests.models.test_training import TRAINING, factory, first_run
from tests.training.test_trainer import planned_for, run
from tidemill.cluster import threads
from tidemill.training import rank, trainer
from tidemill.training.overlap import Overlap
from tidemill.training.plan import Leg
from tidemill.training.rank import LinkError
from tidemill.training.trainer import Trainer

NET = {"model.hidden": [12, 12, 12], "training.epochs": 9}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (rank, trainer):
        monkeypatch.setattr(module, "PIECE_FLOATS", 50)


@pytest.fixture
def across_hosts(monkeypatch):
    monkeypatch.setattr(Trainer, "connect", partialmethod(connect_across_hosts, Trainer.connect))


def connect_across_hosts(self, connect, position, parent, children):
    connect(self, position, parent, children, across_hosts=bool(parent or children))


def assert_same_bits(state, expected):
    for name, values in expected.collections.items():
        assert state.collections[name].tobytes() == values.tobytes(), name


@pytest.mark.parametrize("has_tables", [False, True])
@pytest.mark.parametrize("overlaps", [False, True])
def test_any_number_of_workers_gives_the_bits_of_one(project, request, has_tables, overlaps):
    if overlaps:
        request.getfixturevalue("across_hosts")
    settings = {"training.shards": 11, "training.batch_size": 44}
    planned = first_run(project, TRAINING | factory(project) | settings) if has_tables else None
    planned = planned or planned_for(project, NET | settings)
    alone = run(planned, [20])
    # With two and with four, some links carry several sums.
    for workers in (2, 4, 11):
        assert_same_bits(run(planned, [9, 20], workers), alone)


@pytest.mark.parametrize("rows", [20, 6000], ids=["one tile", "several tiles"])
def test_pieces_set_out_before_the_backward_pass_has_ended(project, across_hosts, monkeypatch, rows):
    planned = planned_for(project, NET | {"training.shards": 2, "training.batch_size": rows}, rows=rows + 999)
    written, early = Overlap._written, []

    def witnessed(overlap, floats):
        written(overlap, floats)
        if overlap._unwritten.any():
            early.append(overlap._handed_over / len(floats))

    monkeypatch.setattr(Overlap, "_written", witnessed)
    assert_same_bits(run(planned, [3], 2), run(planned, [3]))
    assert max(early) > 0.5


def test_a_link_that_breaks_under_the_second_thread_fails_the_leg(project, across_hosts, monkeypatch):
    def broken(link, total):
        raise LinkError("the link broke")

    monkeypatch.setattr(threads._QueueLink, "add_to", broken)
    with pytest.raises(LinkError, match="the link broke"):
        run(planned_for(project, NET | {"training.shards": 2}), [3], 2)


def test_a_link_carries_only_the_rows_that_were_looked_up_below_it(project, monkeypatch):
    planned = first_run(project, TRAINING | factory(project, spare=50_000) | {"training.shards": 8})
    floats, send = Counter(), threads._QueueLink.send

    def counted(link, piece):
        floats[link.outbox] += len(piece)
        send(link, piece)

    monkeypatch.setattr(threads._QueueLink, "send", counted)
    group = threads.ThreadProcessGroup(planned.plan, 8)
    group.run_leg(Leg(0, 1), planned.start)
    floats.clear()
    group._on_all(lambda each: each.advance(Leg(1, 2)))
    sums, up, down = planned.plan.sums, group._queues[2::2], group._queues[3::2]
    # A shard's 8 rows have 2 codes, each of which looks up 4 and 3 values with their marks.
    shards_below = np.array([1, 2, 1, 4, 1, 2, 1])
    assert [floats[each] for each in up] == list(sums.dense + 1 + shards_below * 8 * 2 * (5 + 4))
    assert {floats[each] for each in down} == {1 + sums.dense + sums.listed}
