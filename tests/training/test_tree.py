"""The workers' places along the summation tree."""

import math

import pytest

from tidemill.training.tree import subtrees, suspects, topology


def depth(position):
    return max((1 + depth(child) for child in position.children), default=0)


def test_any_workers_share_any_shards_fairly_and_with_few_links():
    for shards in (*range(1, 34), 64, 100):
        for workers in range(1, shards + 1):
            positions, levels = topology(shards, workers), math.ceil(math.log2(workers))
            assert [each.rank for each in positions] == list(range(workers))
            assert [shard for each in positions for shard in each.shards] == list(range(shards))
            assert depth(positions[0]) <= levels
            for each in positions:
                assert 1 <= len(each.shards) <= math.ceil(shards / workers)
                assert len(each.children) + (each.parent is not None) <= levels
                assert all(child.parent == each.rank and child in positions for child in each.children)
                below = [shard for child in each.children for shard in child.span]
                assert [*each.shards, *below] == list(each.span)


@pytest.mark.parametrize(
    ("shards", "workers"), [(16, 16), (16, 15), (16, 8), (12, 12), (6, 3), (4, 3), (1000, 1000)]
)
def test_a_link_carries_one_sum_where_a_fair_share_allows(shards, workers):
    assert {len(list(subtrees(range(shards), each.span))) for each in topology(shards, workers)} == {1}


@pytest.mark.parametrize(
    ("cut_off", "expected"),
    [
        ({5}, {5}),
        ({4, 5, 6}, {4}),
        ({5, 6}, {4}),
        ({2, 3}, {2}),
        ({3}, {3}),
        ({1, 2, 4}, {0}),
        ({1, 4}, {1, 4}),
    ],
)
def test_the_worker_whose_links_all_fail_is_left_out_and_not_its_neighbours(cut_off, expected):
    assert suspects(topology(8, 8), cut_off) == expected
