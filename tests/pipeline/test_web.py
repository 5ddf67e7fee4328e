"""A URL through the whole pipeline, whatever its server says of versions, and on a link that stalls."""

import itertools
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.project import QUICK, blobs, csv
from tidemill.pipeline import serving
from tidemill.progress import Progress
from tidemill.readers.sources import web
from tidemill.readers.sources.files import stat

COUNTER = itertools.count()
VERSIONS = {
    "none": lambda handler: {},
    "steady-tag": lambda handler: {"ETag": f'"{len(handler.server.content)}"'},
    "new-tag-each-time": lambda handler: {"ETag": f'"{next(COUNTER)}"'},
    "modified-just-now": lambda handler: {"Last-Modified": handler.date_time_string()},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content, asked = self.server.content, self.headers["Range"]
        first, last = map(int, asked.removeprefix("bytes=").split("-")) if asked else (0, len(content) - 1)
        body, fault = content[first : last + 1], self.server.faults.pop(0) if self.server.faults else None
        if fault == "busy":
            return self.send_error(503)
        self.send_response(206 if asked else 200)
        headers = {"Content-Length": len(body), "Content-Range": f"bytes {first}-{last}/{len(content)}"}
        for name, value in (headers | VERSIONS[self.path.split("/")[1]](self)).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:100] if fault else body)
        return time.sleep(30 * (fault == "silent"))

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.faults = csv(blobs(300, 0)).encode(), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.slow
def test_a_url_is_learned_once_and_followed_as_it_grows(version, server, project):
    settings = QUICK | {"data.train": (url := f"{server.url}/{version}/a.csv")}
    first = project.train(settings)
    assert (first.outcome, first.new_rows) == ("promoted", 300)
    again = project.ingest(settings)
    assert (again.new_rows, again.waiting, again.refused) == (0, [], {})
    server.content += csv(blobs(50, 1), None).encode()
    assert project.ingest(settings).new_rows == 50
    assert (
        serving.predict(project.store.location, url, project.folder / "p.csv", None, Progress())["rows"]
        == 350
    )


@pytest.mark.slow
def test_workers_fetch_a_url_without_a_version_for_themselves(server, on_dask):
    assert on_dask.ingest({"data.train": f"{server.url}/none/a.csv"}).new_rows == 300


def test_a_read_is_taken_up_again_after_silence_a_cut_or_an_error(server, monkeypatch):
    monkeypatch.setattr(web, "_PAUSES", [0, 0])
    source = stat(f"{server.url}/steady-tag/a.csv")
    monkeypatch.setattr(web, "_SILENCE_SECONDS", 0.5)
    server.faults = ["silent", "busy", *["cut"] * 5]
    assert source.read(0, source.size) == server.content
