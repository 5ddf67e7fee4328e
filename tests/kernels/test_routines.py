"""Processes that need the same compiled functions share the work, and none waits for ever."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tidemill_kernels.cpu.native import routines
from tidemill_kernels.cpu.native.routines import Routine, load_all

CLAIMANT = """
import fcntl, sys, zlib
fcntl.lockf(claims := open(sys.argv[1], "w"), fcntl.LOCK_EX, 1, zlib.crc32(b"taken"))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(routines, "cache_folder", lambda: tmp_path)


@contextmanager
def claimant(folder):
    command = [sys.executable, "-S", "-c", CLAIMANT, folder / "claims"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_what_another_process_is_compiling_is_left_until_it_has_ended(tmp_path):
    loaded = []

    def load(name):
        loaded.append(name)
        if len(loaded) == 3:
            other.kill()
        return len(loaded)

    wanted = [Routine(name, lambda name=name: load(name)) for name in ("taken", "a", "b", "c")]
    with claimant(tmp_path) as other:
        load_all(wanted * 2)
    assert loaded[3:] == ["taken"]
    assert sorted(each.address for each in wanted) == [1, 2, 3, 4]


def test_a_frozen_process_holds_nobody_up_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(routines, "_MOST_WAITING_SECONDS", 0.01)
    with claimant(tmp_path):
        load_all([routine := Routine("taken", lambda: 7)])
    assert routine.address == 7
