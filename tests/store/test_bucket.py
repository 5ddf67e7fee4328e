"""Commits on servers that answer conditional writes in their own ways. `tests/cluster` has a real MinIO."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.project import blobs
from tidemill.errors import PassingError
from tidemill.store import bucket, open_store

STORE = "s3://bucket/store"


class S3(BaseHTTPRequestHandler):
    """As much of S3 as a store needs. The server says whether it has conditions, and how many writes conflict."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def key(self):
        return unquote(urlsplit(self.path).path).removeprefix("/bucket").lstrip("/")

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        usual = {"Content-Length": len(body), "ETag": '"1"', "Last-Modified": self.date_time_string()}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_PUT(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if server.has_conditions and self.headers["If-None-Match"]:
            if self.key in server.objects:
                return self.answer(412)
            if "/log/" in self.key and server.conflicts:
                server.conflicts -= 1
                return self.answer(409, b"<Error><Code>ConditionalRequestConflict</Code></Error>")
        server.objects[self.key] = body
        return self.answer(200)

    def do_GET(self):
        objects = self.server.objects
        if not self.key:
            (prefix,) = parse_qs(urlsplit(self.path).query)["prefix"]
            found = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(body)}</Size>"
                "<LastModified>2025-01-01T00:00:00Z</LastModified></Contents>"
                for key, body in list(objects.items())
                if key.startswith(prefix)
            )
            return self.answer(200, f"<ListBucketResult>{found}</ListBucketResult>".encode())
        if (body := objects.get(self.key)) is None:
            return self.answer(404)
        if not self.headers["Range"]:
            return self.answer(200, body)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return self.answer(
            206, body[first : last + 1], **{"Content-Range": f"bytes {first}-{last}/{len(body)}"}
        )

    do_HEAD = do_GET

    def do_DELETE(self):
        self.server.objects.pop(self.key, None)
        self.answer(204)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), S3) as server:
        server.objects, server.has_conditions, server.conflicts = {}, True, 0
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_DISABLE_BULK_DELETE", "true")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_that_ignores_conditions_is_refused_before_anything_is_stored(project, server):
    server.has_conditions = False
    project.deliver("a.csv", blobs(100, 0))
    said = project.command("ingest", "job.toml", "--store", STORE, "--workers", 1, status=2).stderr
    assert "ignores If-None-Match" in said
    assert server.objects == {}


@pytest.mark.slow
def test_a_write_that_conflicts_with_one_under_way_is_repeated(project, server):
    server.conflicts = 3
    project.deliver("a.csv", blobs(100, 0))
    done = project.command("ingest", "job.toml", "--store", STORE, "--workers", 1, "--json")
    assert (done.json["new_rows"], server.conflicts) == (100, 0)


def test_conflicts_without_end_are_a_passing_fault(server, monkeypatch):
    server.conflicts = 99
    monkeypatch.setattr(bucket, "_CONFLICT_PAUSES", [0, 0])
    with pytest.raises(PassingError, match="kept reporting a conflict"):
        open_store(STORE).create("log/0000000000.json", b"{}")
