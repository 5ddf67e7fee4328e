"""Sample files behind URLs: buckets through obstore, web servers through httpx."""

from __future__ import annotations

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import IO, TYPE_CHECKING, NamedTuple

from obstore.exceptions import BaseError, PreconditionError

from tidemill.config.locations import public
from tidemill.errors import InputError, PassingError
from tidemill.readers.sources.globs import fits
from tidemill.store.bucket import bucket_failure, open_url
from tidemill.store.objects import first_line

if TYPE_CHECKING:
    import httpx
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

_TIMEOUT_SECONDS = 60
_RETRIES = 3


class Description(NamedTuple):
    size: int
    modified: float
    fingerprint: str


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def describe(url: str) -> Description | None:
    """A remote file's size, time and fingerprint, or None if there is no such file."""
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


@cache
def _web_client() -> httpx.Client:
    # Imported here because they take a good part of the time of a small prediction.
    import ssl

    import httpx

    # The system's authorities, which may include a company's own. Ranges count the file's own bytes.
    trust, headers = ssl.create_default_context(), {"User-Agent": "tidemill", "Accept-Encoding": "identity"}
    # As `transport`, it would turn off the environment's proxies.
    mounts = {"all://": httpx.HTTPTransport(trust, retries=_RETRIES)}
    return httpx.Client(
        verify=trust, headers=headers, mounts=mounts, timeout=_TIMEOUT_SECONDS, follow_redirects=True
    )


@contextmanager
def _get(url: str, byte_range: str | None) -> Iterator[httpx.Response]:
    import httpx

    try:
        with _web_client().stream(
            "GET", url, headers={"Range": f"bytes={byte_range}"} if byte_range else {}
        ) as response:
            if (status := response.status_code) in (404, 410):
                raise FileNotFoundError(url)
            if not response.is_success:
                failure = PassingError if status >= 500 or status in (408, 429) else InputError
                raise failure(f"{public(url)} answered {status} {response.reason_phrase}.")
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
        raise InputError(f"{public(url)} is not a valid URL: {error}") from None
    except httpx.HTTPError as error:
        raise PassingError(f"Could not read {public(url)}: {str(error).rstrip('.')}.") from None


def _describe_web(url: str) -> Description:
    from email.utils import mktime_tz, parsedate_tz

    with _get(url, "0-0") as response:
        headers, ranged = response.headers, response.status_code == 206
        if ranged:
            # Or the connection could not be used again.
            list(response.iter_raw())
    size = headers.get("Content-Range", "").rpartition("/")[2] if ranged else headers.get("Content-Length")
    date = parsedate_tz(headers.get("Last-Modified"))
    # A server that names no version may send other bytes at any time.
    fingerprint = f"{'ranged' if ranged else 'whole'}:{size}:{_version(response) or '?' + uuid.uuid4().hex}"
    if not size or not size.isdigit():
        size = str(os.fstat(_download(url, fingerprint).fileno()).st_size)
    return Description(int(size), mktime_tz(date) if date else 0.0, fingerprint)


def _version(response: httpx.Response) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))


def _check_version(url: str, fingerprint: str, response: httpx.Response) -> None:
    if not fingerprint.endswith(_version(response)):
        raise _changed(url)


def _read_web(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    if fingerprint.startswith("ranged"):
        with _get(url, f"{start}-{stop - 1}") as response:
            _check_version(url, fingerprint, response)
            if response.status_code == 206:
                return b"".join(response.iter_raw())
    return os.pread(_download(url, fingerprint).fileno(), stop - start, start)


@lru_cache(maxsize=2)
def _download(url: str, fingerprint: str) -> IO[bytes]:
    """A nameless copy on disk, for a server that can't send byte ranges."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with _get(url, None) as response:
        _check_version(url, fingerprint, response)
        try:
            copy.writelines(response.iter_raw())
            copy.flush()
        except OSError as error:
            raise PassingError(f"Could not keep a temporary copy of {public(url)}: {error}.") from None
    return copy
