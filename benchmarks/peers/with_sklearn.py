"""scikit-learn's multi-layer perceptron, which draws its own initial weights and row order."""

import warnings
from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from benchmarks.peers import Job, Result, measure
from benchmarks.workloads import MOMENTUM


def perceptron(job: Job) -> Iterator[Result]:
    workload = job.workload
    net = MLPClassifier(
        workload.model["hidden"],
        workload.model.get("activation", "relu"),
        solver="sgd",
        alpha=0,
        batch_size=workload.batch_size,
        learning_rate_init=workload.learning_rate,
        momentum=MOMENTUM,
        nesterovs_momentum=False,
        max_iter=job.epochs,
        n_iter_no_change=job.epochs,
        random_state=0,
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    while True:
        yield measure(
            job.epochs * len(job.x),
            lambda: net.fit(job.x, job.y),
            lambda: float(log_loss(job.y, net.predict_proba(job.x))),
        )
