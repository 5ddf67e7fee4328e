"""The GPU benchmark's trainers, as far as they can run without a GPU."""

import pytest

import tidemill_kernels
from benchmarks import gpu as benchmark
from tests.kernels.cuda import double

pytest.importorskip("torch")


@pytest.mark.slow
@pytest.mark.parametrize("name", benchmark.TARGETS)
def test_both_trainers_take_the_same_steps(monkeypatch, name):
    monkeypatch.setattr(tidemill_kernels, "load", lambda device, kernels, tf32: double.load(kernels))
    monkeypatch.setattr(benchmark, "STEPS_PER_EPOCH", 3)
    monkeypatch.setattr(benchmark, "ROUNDS", 1)
    job = benchmark.job_for(name, epochs=1)
    ours = benchmark.with_tidemill(job, tf32=False)
    theirs = benchmark.with_torch(job, tf32=False, graphed=False, channels_last=name == "C", device="cpu")
    assert ours.loss == pytest.approx(theirs.loss, rel=1e-4)
