"""Systems and file systems that Tidemill can't use are refused in so many words."""

import errno
import os
import sys

import pytest

import tidemill
from tests.project import blobs
from tidemill.errors import TidemillError
from tidemill_flows.cli import main


def test_windows_is_refused_before_anything_is_imported(monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert main(["train", "job.toml"]) == 2
        with pytest.raises(TidemillError, match="WSL"):
            tidemill.load("job.toml")
    assert "WSL" in capsys.readouterr().err


def test_a_file_system_without_hard_links_is_refused_and_no_file_is_blamed(project, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    project.deliver("a.csv", blobs(20, 0))
    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(TidemillError, match="has no hard links") as caught:
        project.ingest()
    assert caught.value.exit_status == 2
