"""The benchmarks run, and the peers in them take the same steps as Tidemill. Nothing here is timed."""

import os

import pytest

from tests.project import outside

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not hasattr(os, "sched_getaffinity") or os.cpu_count() < 2, reason="needs Linux and two cores"
    ),
]


def test_every_trainer_in_a_race_reaches_the_same_loss():
    for peer in ("torch", "jax", "sklearn"):
        pytest.importorskip(peer)
    from benchmarks import throughput
    from benchmarks.workloads import WORKLOADS

    race = throughput.race(
        WORKLOADS["B"], ["PyTorch DDP", "JAX scan", "scikit-learn"], repeats=1, seconds=0.1
    )
    losses = [entry.loss for entry in (*race.ours.values(), *race.theirs)]
    assert len(losses) == 7
    assert losses == pytest.approx([losses[0]] * 7, abs=0.01)


def test_the_deliveries_and_the_legs_are_counted(capsys):
    from benchmarks import deliveries, faults

    deliveries.year(days=11, timed=1)
    assert capsys.readouterr().out.split("|")[-3].strip() == "11"
    faults.memory(legs=50)
    assert capsys.readouterr().out.splitlines()[-1].startswith("| 50 |")


def test_the_gates_benchmark_counts_what_is_stopped_and_what_does_harm(capsys):
    from benchmarks.gate.__main__ import main

    main([str(outside("../shared/data")), "--streams", "diamonds, shuffled", "--seeds", "1"])
    (total,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| All"))
    real, rejected, _, spoilt, stopped, harmed = map(int, total.split("|")[2:8])
    assert (real, rejected, spoilt, harmed) == (8, 0, 7, 0)
    assert stopped >= 5
