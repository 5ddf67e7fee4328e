from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemill.config.training import Window
from tidemill.data.sampling.chunks import MIXED_CHUNKS
from tidemill.data.sampling.order import RowOrder, Sampling, shuffled
from tidemill.data.segments.portions import Portion
from tidemill.data.segments.segment import Segment

quick = settings(max_examples=60, deadline=None, derandomize=True)
sizes = st.lists(st.integers(1, 400), min_size=1, max_size=4)


def portions(sizes, chunk_rows):
    return tuple(Portion.whole(Segment(f"s{i}", rows, chunk_rows)) for i, rows in enumerate(sizes))


def epoch_of(sampling, epoch=0):
    """For each step, each shard's rows, numbered through the new portions and then the old ones."""
    order = RowOrder(sampling)
    firsts = order.chunks.rows.cumsum() - order.chunks.rows
    lanes, steps = {}, []
    for step in range(epoch * sampling.steps_per_epoch, (epoch + 1) * sampling.steps_per_epoch):
        stretch, batch = order.stretch(step), step // sampling.iterations % sampling.batches
        assert step in order.steps(stretch)
        steps.append([])
        for shard in range(sampling.shards):
            if (key := (stretch, order.lane(shard))) not in lanes:
                offset, buffers = order.buffers(*key)
                rows = []
                for pieces, mix in buffers:
                    rows += pieces.positions(firsts)[mix].tolist()
                assert len(rows) <= order.most_rows(key[1])
                lanes[key] = offset, rows
            (offset, rows), (start, stop) = lanes[key], order.span(batch, shard)
            assert offset <= start <= stop <= offset + len(rows) or start == stop
            steps[-1].append(rows[start - offset : stop - offset])
        assert sum(map(len, steps[-1])) == order.batch_rows(batch)
    return steps


def flat(steps):
    return [row for step in steps for shard in step for row in shard]


@quick
@given(sizes, sizes, st.integers(1, 5), st.integers(1, 70), st.integers(1, 7), st.data())
def test_an_epoch_takes_each_new_row_once_and_distinct_old_ones(new, old, chunk, batch, shards, data):
    replayed = data.draw(st.integers(0, sum(old)))
    shuffle, replicas = data.draw(st.booleans()), data.draw(st.booleans())
    sampling = Sampling(
        portions(new, chunk), portions(old, chunk), replayed, batch, shards, (1,), shuffle, None, replicas
    )
    steps = epoch_of(sampling, data.draw(st.integers(0, 2)))
    rows = sorted(flat(steps))
    assert rows[: sum(new)] == list(range(sum(new)))
    assert (
        len(set(rows)) == len(rows) == sum(new) + replayed == sampling.rows_before(sampling.steps_per_epoch)
    )
    assert all(max(map(len, step)) - min(map(len, step)) <= 1 for step in steps)


@quick
@given(sizes, st.integers(1, 3), st.integers(1, 300), st.integers(1, 300), st.integers(1, 4))
def test_a_window_slides_over_the_rows_and_ends_with_them(new, chunk, rows, stride, shards):
    window, total = Window(rows=rows, stride=stride, iterations=2), sum(new)
    steps = epoch_of(Sampling(portions(new, chunk), (), 0, rows, shards, (1,), False, window))
    starts = [*range(0, total - rows, stride), max(total - rows, 0)]
    expected = [list(range(start, min(start + rows, total))) for start in starts for _ in range(2)]
    assert [flat([step]) for step in steps] == expected


@quick
@given(sizes, st.integers(1, 5), st.integers(1, 400), st.integers(1, 7), st.booleans())
def test_full_batches_take_every_row_and_repeat_only_what_fills_the_last(new, chunk, batch, shards, replicas):
    sampling = Sampling(
        portions(new, chunk), (), 0, batch, shards, (1,), replicas=replicas, full_batches=True
    )
    steps = epoch_of(sampling)
    assert {len(set(flat([step]))) for step in steps} == {min(batch, sum(new))}
    assert set(flat(steps)) == set(range(sum(new)))
    assert len(flat(steps)) == sampling.rows_before(sampling.steps_per_epoch) < sum(new) + batch


def test_a_shuffled_window_is_the_same_rows_for_any_number_of_shards():
    window = Window(rows=100, stride=50, iterations=1)
    one, three = (epoch_of(Sampling(portions([1000], 3), (), 0, 100, n, (1,), True, window)) for n in (1, 3))
    assert flat(one) == flat(three) != sorted(flat(one))
    assert set(flat(one)) == set(range(1000))


def test_epochs_and_seeds_differ_and_neighbouring_seeds_share_no_epoch():
    orders = [
        tuple(flat(epoch_of(Sampling(portions([300], 4), (), 0, 10, 2, (seed,)), epoch)))
        for seed in (0, 1)
        for epoch in (0, 1)
    ]
    assert len(set(orders)) == 4


def test_each_shard_reads_its_own_chunks_and_every_buffer_mixes_enough():
    order = RowOrder(Sampling(portions([10_000], 4), (), 0, 40, 4, (0,)))
    stretches = {order.stretch(step) for step in range(order.sampling.steps_per_epoch)}
    readings = Counter()
    for stretch, lane in ((stretch, lane) for stretch in stretches for lane in range(4)):
        ((pieces, _),) = order.buffers(stretch, lane)[1]
        assert MIXED_CHUNKS <= len(pieces.chunks) < 2 * MIXED_CHUNKS
        readings.update(pieces.chunks.tolist())
    assert len(stretches) > 5
    assert readings.total() <= 2500 + 4 * len(stretches)


@pytest.mark.parametrize("shuffle", [True, False])
def test_replay_is_drawn_afresh_from_all_history_and_spread_over_the_epoch(shuffle):
    sampling = Sampling(portions([200], 50), portions([2000, 2000], 10), 200, 40, 1, (0,), shuffle)
    first, second = ([row for row in flat(epoch_of(sampling, epoch)) if row >= 200] for epoch in (0, 1))
    assert len(set(first) & set(second)) < 50
    assert min(first) < 1200 < 3200 < max(first)
    assert all(8 < sum(row >= 200 for row in flat([step])) < 32 for step in epoch_of(sampling))


def test_replicas_of_a_small_sorted_file_each_see_all_of_it():
    steps = epoch_of(Sampling(portions([4000], 1000), (), 0, 64, 4, (0,), replicas=True))
    assert all({row // 1000 for step in steps for row in step[shard]} == {0, 1, 2, 3} for shard in range(4))


@pytest.mark.parametrize("rows", [1, 1000, 2**17, 400_003])
def test_a_shuffle_of_any_length_takes_each_row_once(rows):
    assert np.array_equal(np.sort(shuffled(rows, np.random.default_rng(0))), np.arange(rows))


def test_batches_of_a_long_shuffle_are_as_mixed_as_random_draws():
    """As for a file of ten classes in a row: the counts in a batch have the binomial's mean and variance."""
    classes = shuffled(1_000_000, np.random.default_rng(0)).reshape(-1, 250) // 100_000
    counts = np.array([np.bincount(batch, minlength=10) for batch in classes])
    np.testing.assert_allclose(counts.reshape(8, -1, 10).mean(axis=1), 25, rtol=0.04)
    np.testing.assert_allclose(counts.var(axis=0), 250 * 0.1 * 0.9, rtol=0.1)
