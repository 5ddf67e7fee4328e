import gzip
import os
import re
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.cluster.fleet import BUCKET, Fleet
from tests.data.storing import Shelf, table
from tidemill.data.ingest.files import ingest_file
from tidemill.errors import InputError, PassingError
from tidemill.executor import serially
from tidemill.readers import limits
from tidemill.readers.sources import web
from tidemill.readers.sources.files import find, stat
from tidemill.store import open_store

CONTENT = table(*((n + 0.5, "ab"[n % 2]) for n in range(200))).encode()
FILES = ["b.csv", "a.csv", "deep/c.csv", "x-images-idx3-ubyte", "x-labels-idx1-ubyte"]
PASSED_OVER = [
    ".a.csv",
    "d.csv.part",
    "e.tmp",
    "_SUCCESS",
    "_committed_4711",
    "_started_4711",
    "_delta_log/0.json",
    "a.csv.crc",
    "a.csv.metadata",
    "manifest",
    "b.csv._COPYING_",
    ".git/f.csv",
    "m.store/g.csv",
    "y-images-idx3-ubyte",
]


@pytest.fixture
def folder(tmp_path):
    for name in FILES + PASSED_OVER:
        (tmp_path / "in [1]" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in [1]" / name).write_bytes(CONTENT)
    return tmp_path / "in [1]"


def names(patterns):
    return [Path(source.location).name for source in find(map(str, patterns))]


def test_a_folder_gives_its_finished_files_by_name(folder):
    assert names([folder]) == ["a.csv", "b.csv", "c.csv", "x-images-idx3-ubyte"]
    assert [Path(each.location).name for each in find([str(folder)])[-1].companions] == [
        "x-labels-idx1-ubyte"
    ]


def test_linked_folders_are_read_once(folder, tmp_path):
    (folder / "deep").rename(tmp_path / "elsewhere")
    (folder / "link").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert names([folder]) == ["a.csv", "b.csv", "c.csv", "x-images-idx3-ubyte"]


def test_globs_give_each_file_once_and_may_match_nothing(folder):
    assert names([folder / "*.csv", folder / "a.csv", folder / "later/*.csv"]) == ["a.csv", "b.csv"]
    assert names([folder / "**/*.csv"]) == ["a.csv", "b.csv", "c.csv"]


def test_a_missing_file_is_an_error(folder):
    with pytest.raises(InputError, match=r"z\.csv does not exist"):
        find([str(folder / "z.csv")])


def test_the_fingerprint_changes_even_if_size_and_date_are_kept(folder):
    path = folder / "a.csv"
    before, status = stat(str(path)), path.stat()
    os.utime(folder / "b.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    (folder / "b.csv").replace(path)
    assert stat(str(path)).fingerprint != before.fingerprint


def test_bytes_appended_later_are_not_read_and_a_shrunken_file_is_noticed(folder):
    path = folder / "a.csv"
    source = stat(str(path))
    path.write_bytes(CONTENT + b"7.")
    assert source.open().read() == CONTENT
    path.write_bytes(CONTENT[:9])
    with pytest.raises(InputError, match="shrank"):
        source.read(0, 99)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.client_address, self.path))
        self.close_connection = self.path.startswith(("/bare", "/cut"))
        if status := re.match(r"/(\d+)", self.path):
            self.send_response(int(status[1]))
            self.send_header("Location", "/ranged.csv")
            self.send_header("Content-Length", 0)
            return self.end_headers()
        if self.path.startswith("/absent"):
            return self.send_error(404)
        bounds = re.findall(r"\d+", self.headers["Range"] or "") if self.path.startswith("/ranged") else None
        body = CONTENT[int(bounds[0]) : int(bounds[1]) + 1] if bounds else CONTENT
        self.send_response(206 if bounds else 200)
        if self.path.startswith("/packed"):
            body = gzip.compress(body, mtime=0)
            self.send_header("Content-Encoding", "gzip")
        if bounds:
            self.send_header("Content-Range", f"bytes {bounds[0]}-{bounds[1]}/{len(CONTENT)}")
        if not self.path.startswith("/bare"):
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", self.server.version)
        self.end_headers()
        return self.wfile.write(body[:9] if self.path.startswith("/cut") else body)

    def handle(self):
        # A reader that wants only the headers hangs up.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.version, server.url = '"1"', f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["ranged.csv", "whole.csv", "bare.csv", "packed.csv", "302.csv"])
def test_a_web_file_is_read_whether_or_not_its_server_sends_ranges(path, server, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 500)
    shelf = Shelf(tmp_path)
    (source,) = find([f"{server.url}/{path}"])
    assert shelf.stored(ingest_file(source, shelf.data, None, shelf.store, serially)) == shelf.rows(CONTENT)


def test_a_web_file_that_changes_while_it_is_read_is_refused(server):
    source = stat(f"{server.url}/ranged.csv")
    server.version = '"2"'
    with pytest.raises(InputError, match="changed while"):
        source.read(0, 9)


def test_the_ranges_of_a_web_file_share_one_connection(server):
    source = stat(f"{server.url}/ranged née 1.csv")
    assert b"".join(source.read(start, start + 100) for start in range(0, source.size, 100)) == CONTENT
    assert {path for _, path in server.requests} == {"/ranged%20n%C3%A9e%201.csv"}
    assert len(set(server.requests)) == 1 < len(server.requests)


def test_a_refused_connection_is_tried_again():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as late:
        late.version, late.requests = '"1"', []
        late.server_bind()
        threading.Timer(0.2, lambda: (late.server_activate(), late.handle_request())).start()
        assert stat(f"http://127.0.0.1:{late.server_port}/ranged.csv").size == len(CONTENT)


def test_the_environments_proxy_is_used(server, monkeypatch):
    monkeypatch.setattr(web, "_client", web._client.__wrapped__)
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        stat(url := f"http://127.0.0.1:{closed.getsockname()[1]}/a.csv")
    assert {path for _, path in server.requests} == {url}


@pytest.mark.parametrize(
    ("path", "error", "words"),
    [
        ("/403", InputError, "answered 403 Forbidden"),
        ("/503", PassingError, "answered 503"),
        ("/cut.csv", PassingError, "Could not read"),
        ("x/a.csv", InputError, "not a valid URL"),
    ],
)
def test_a_failure_on_the_web_is_bad_input_or_passing_and_hides_the_query(
    server, path, error, words, monkeypatch
):
    monkeypatch.setattr(web, "_PAUSES", [0])
    with pytest.raises(error, match=words) as caught:
        stat(f"{server.url}{path}?token=secret").read(0, 99)
    assert "secret" not in str(caught.value)


def test_a_query_tells_files_apart_but_is_never_shown(server):
    first, second = find([f"{server.url}/ranged.csv?token=secret-{n}" for n in (1, 2)])
    assert first.name != second.name
    with pytest.raises(InputError, match="does not exist") as caught:
        stat(f"{server.url}/absent.csv?token=secret")
    assert "secret" not in first.name + str(caught.value)


def test_object_urls_list_as_folders_do(tmp_path):
    for name in FILES + PASSED_OVER:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(CONTENT)
    for pattern in ("", "/", "/*.csv", "/**/*.csv", "/deep", "/a.csv", "/later/*.csv"):
        assert names([f"file://{tmp_path}{pattern}"]) == names([f"{tmp_path}{pattern}"])
    assert stat(f"file://{tmp_path}/a.csv").read(5, 20) == CONTENT[5:20]


@pytest.mark.slow
def test_files_in_a_bucket_are_found_and_read_by_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RANGE_BYTES", 500)
    with Fleet(tmp_path) as fleet:
        for variable, value in fleet.minio().items():
            monkeypatch.setenv(variable, value)
        bucket, shelf = open_store(f"s3://{BUCKET}/in"), Shelf(tmp_path)
        bucket.put_all(dict.fromkeys([*FILES, *PASSED_OVER], CONTENT))
        assert names([bucket.location]) == ["a.csv", "b.csv", "c.csv", "x-images-idx3-ubyte"]
        source, _ = find([bucket.path("*.csv")])
        ingested = ingest_file(source, shelf.data, None, shelf.store, serially)
        assert shelf.stored(ingested) == shelf.rows(CONTENT)
        bucket.put("a.csv", CONTENT[::-1])
        with pytest.raises(InputError, match="changed while"):
            source.read(0, 9)
        with pytest.raises(InputError, match="does not exist"):
            find([bucket.path("absent.csv")])


def test_a_deep_glob_passes_over_the_folders_that_a_folder_does(folder):
    (folder / "_temporary").mkdir()
    (folder / "_temporary" / "half.csv").write_bytes(CONTENT)
    assert "half.csv" not in names([folder / "**/*.csv", folder / "**", folder])
    assert names([folder / "_temporary/*.csv"]) == ["half.csv"]
