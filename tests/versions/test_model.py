"""A loaded model answers alike however it is asked, and leaves its host alone."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tidemill
import tidemill_kernels
from tests.project import Project, blobs
from tidemill.graph.objective import Forward

ROWS = np.random.default_rng(0).normal(size=(1300, 2))


@pytest.fixture(scope="module")
def where(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("model"))
    project.deliver("a.csv", blobs(400, 0))
    project.train({"training.epochs": 1})
    return project.config_path


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_once_compiled_no_number_of_rows_compiles_again(where, monkeypatch):
    expected = tidemill.load(where, kernels="reference").predict_proba(ROWS)
    model = tidemill.load(where).compile()
    monkeypatch.delattr(Forward, "_compile")
    for count in (*range(70), 511, 513, 1024, 1300):
        np.testing.assert_allclose(model.predict_proba(ROWS[:count]), expected[:count], atol=1e-5)


def test_the_first_predictions_compile_nothing_and_steady_use_does(where):
    script = (
        "import sys, tidemill\n"
        f"model = tidemill.load({str(where)!r})\n"
        "for call in range(20):\n"
        "    model.predict([[0.5, 1.0]] * (100 if call else 1))\n"
        "    print(int('numba' in sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0" * 10 + "1" * 10


def test_threads_share_models_while_these_compile_and_blas_keeps_its_threads(where):
    models = [tidemill.load(where), tidemill.load(where)]
    expected = tidemill.load(where).predict_proba(ROWS[:300])

    def ask(turn):
        rows = slice(turn, turn + 1 + turn % 3 * 20)
        np.testing.assert_allclose(models[turn % 2].predict_proba(ROWS[rows]), expected[rows], atol=1e-5)
        return blas_threads() if turn % 50 == 0 else {2}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as threads:
        assert set().union(*threads.map(ask, range(200)), blas_threads()) == {2}


def test_sessions_that_overlap_give_blas_its_threads_back():
    first, second = (tidemill_kernels.load("cpu", "reference").session() for _ in range(2))
    with threadpool_limits(2, "blas"), np.errstate():
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == {2}
