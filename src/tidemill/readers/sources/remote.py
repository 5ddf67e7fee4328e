"""Sample files behind URLs: buckets through obstore, web servers through urllib."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from obstore.exceptions import BaseError, PreconditionError

from tidemill.config.locations import public
from tidemill.errors import InputError, PassingError
from tidemill.readers.sources.globs import fits
from tidemill.store.bucket import bucket_failure, open_url
from tidemill.store.objects import first_line

if TYPE_CHECKING:
    from http.client import HTTPResponse

    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_TIMEOUT_SECONDS = 60


class Description(NamedTuple):
    size: int
    modified: float
    fingerprint: str


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def describe(url: str) -> Description | None:
    """None if there is no such file."""
    try:
        if is_web(url):
            return _describe_web(url)
        with _bucket(url) as (objects, key):
            return _description(objects.head(key))
    except FileNotFoundError:
        return None


def read(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    try:
        if is_web(url):
            return _read_web(url, fingerprint, start, stop)
        with _bucket(url) as (objects, key):
            return bytes(objects.get(key, options={"range": (start, stop), "if_match": fingerprint}).bytes())
    except FileNotFoundError:
        raise _changed(url) from None


def matches(pattern: str) -> list[tuple[str, Description]] | None:
    """The objects under a bucket's folder or glob, or None if the pattern can only name one object."""
    literal = re.split(r"[*?[]", pattern)[0]
    folder = pattern.rstrip("/") if literal == pattern else literal.rpartition("/")[0]
    if literal == pattern and pattern.count("/") > 2 and not pattern.endswith("/") and describe(pattern):
        return None
    with _bucket(folder) as (objects, prefix):
        listed = objects.list(prefix or None).collect()
    if literal == pattern and not listed and not pattern.endswith("/"):
        return None
    wanted = pattern[len(folder) :].strip("/") or "**"
    below = {each["path"][len(prefix) :].lstrip("/"): each for each in listed}
    return [
        (f"{folder}/{path}", _description(each))
        for path, each in below.items()
        if fits(path.split("/"), wanted.split("/"))
    ]


def _description(meta: ObjectMeta) -> Description:
    return Description(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"] or "*")


def _changed(url: str) -> InputError:
    return InputError(f"{public(url)} changed while it was being read. Run again once it is complete.")


@contextmanager
def _bucket(url: str) -> Iterator[tuple[ObjectStore, str]]:
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    try:
        yield _client(f"{scheme}://{bucket}", os.environ.get("AWS_ENDPOINT_URL")), key
    except PreconditionError:
        raise _changed(url) from None
    except (BaseError, FileNotFoundError) as error:
        if failure := bucket_failure(error, "read", url):
            raise failure from error
        if isinstance(error, FileNotFoundError):
            raise
        raise PassingError(f"Could not read {url}: {first_line(error)}") from error


@lru_cache(maxsize=8)
def _client(bucket: str, _endpoint: str | None) -> ObjectStore:
    return open_url(bucket)


@contextmanager
def _get(url: str, byte_range: str | None) -> Iterator[HTTPResponse]:
    # Imported here because they take a good part of the time of a small prediction.
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    headers = {"User-Agent": "tidemill"} | ({"Range": f"bytes={byte_range}"} if byte_range else {})
    try:
        request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            yield response
    except HTTPError as error:
        if error.code in (404, 410):
            raise FileNotFoundError(url) from None
        failure = PassingError if error.code >= 500 or error.code in (408, 429) else InputError
        raise failure(f"{public(url)} answered {error.code} {error.reason}.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise PassingError(f"Could not read {public(url)}: {error}.") from None


def _describe_web(url: str) -> Description:
    from email.utils import mktime_tz, parsedate_tz

    with _get(url, "0-0") as response:
        headers, ranged = response.headers, response.status == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] if ranged else headers["Content-Length"]
    date = parsedate_tz(headers["Last-Modified"])
    # A server that names no version may send other bytes at any time.
    fingerprint = f"{'ranged' if ranged else 'whole'}:{size}:{_version(response) or '?' + uuid.uuid4().hex}"
    if not size or not size.isdigit():
        size = str(os.fstat(_download(url, fingerprint).fileno()).st_size)
    return Description(int(size), mktime_tz(date) if date else 0.0, fingerprint)


def _version(response: HTTPResponse) -> str:
    return response.headers["ETag"] or response.headers["Last-Modified"] or ""


def _check_version(url: str, fingerprint: str, response: HTTPResponse) -> None:
    if not fingerprint.endswith(_version(response)):
        raise _changed(url)


def _read_web(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    if fingerprint.startswith("ranged"):
        with _get(url, f"{start}-{stop - 1}") as response:
            _check_version(url, fingerprint, response)
            if response.status == 206:
                return response.read()
    return os.pread(_download(url, fingerprint).fileno(), stop - start, start)


@lru_cache(maxsize=2)
def _download(url: str, fingerprint: str) -> IO[bytes]:
    """A nameless copy on disk, for a server that can't send byte ranges."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with _get(url, None) as response:
        _check_version(url, fingerprint, response)
        shutil.copyfileobj(response, copy)
        if response.length:
            raise ConnectionError("the connection closed early")
    copy.flush()
    return copy
