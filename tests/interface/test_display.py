"""Progress shows in a notebook's cell and in a log, and not at all if it isn't wanted."""

import io
import sys

import tidemill
from tests.interface.frames import customers

JOB = {"hidden": [8], "epochs": 4}


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


def test_a_notebook_gets_a_bar_that_leaves_only_the_messages(monkeypatch, capsys):
    monkeypatch.setattr("tidemill.interface.display._REFRESH_SECONDS", 0)
    monkeypatch.setattr(sys, "stdout", cell := Cell())
    tidemill.train(customers(400, 0), **JOB)
    assert "train ━━━━━━━━━━━━━━━━━━━━━━━━ 100% epoch 4.0" in cell.getvalue()
    left = [line.rpartition("\r")[2].rstrip() for line in cell.getvalue().split("\n")]
    assert left[0].startswith("Stored 400 rows from frame-")
    assert not [line for line in left if "━" in line]
    assert not capsys.readouterr().err


def test_a_script_is_told_the_outcome_on_stderr_unless_it_asks_for_silence(capsys):
    tidemill.train(customers(400, 0), **JOB)
    out, err = capsys.readouterr()
    assert not out
    assert "Version 1 is live: 400 new rows" in err
    tidemill.train(customers(400, 0), progress=False, **JOB)
    assert capsys.readouterr() == ("", "")
