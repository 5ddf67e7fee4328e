"""What the service tells Prometheus."""

import math
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tidemill_flows.serving.watching import Watcher

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """`seconds(status)` is the histogram of such requests, and `rows(version)` the count of its predictions."""

    def __init__(self, watcher: Watcher) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "tidemill_request_seconds",
            "Requests to /predict",
            ["status"],
            buckets=_BUCKETS,
            registry=registry,
        )
        rows = Counter("tidemill_rows", "Rows that got a prediction", ["version"], registry=registry)
        self.seconds, self.rows = cache(seconds.labels), cache(rows.labels)
        Gauge("tidemill_version", "The version being served", registry=registry).set_function(
            lambda: model.version if (model := watcher.follower.model) else math.nan
        )
        Gauge(
            "tidemill_following", "1 if the last look at the store succeeded", registry=registry
        ).set_function(lambda: watcher.problem is None)
