"""A run that kills itself with SIGKILL at a chosen moment. Its arguments come pickled on stdin."""

import os
import pickle
import signal
import sys
from itertools import count

from tests.project import Listener
from tidemill.pipeline import runs
from tidemill.store.folder import Folder
from tidemill.training import checkpoints


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def arm(moment):
    create, put_each, deliveries = Folder.create, Folder.put_each, count(1)

    def dying_create(store, key, data):
        if b'"delivery"' in data and moment == f"before delivery {next(deliveries)}":
            die()
        is_version = b'"snapshot"' in data
        if is_version and moment == "before the commit":
            die()
        created = create(store, key, data)
        return die() if is_version and moment == "after the commit" else created

    def dying_put_each(store, objects):
        objects = list(objects)
        folder = objects[0][0].partition("/")[0]
        if moment == f"amid {folder}" and store.list(folder):
            put_each(store, objects[: len(objects) // 2])
            die()
        put_each(store, objects)

    Folder.create, Folder.put_each = dying_create, dying_put_each
    checkpoints._SHORTEST_INTERVAL, checkpoints._MOST_TIME_SPENT = 0, float("inf")
    return Listener(on_leg=lambda step, total: moment == "between legs" and step > total / 3 and die())


if __name__ == "__main__":
    moment, config, access = pickle.load(sys.stdin.buffer)
    runs.train(config, arm(moment), False, access)
