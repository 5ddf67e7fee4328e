"""Sample files on web servers, through httpx.

A file's fingerprint is its ETag or date. Where the server gives neither, or another with each answer, it is the
hash of the file's bytes.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import IO, TYPE_CHECKING, TypeVar

from tidemill.config.locations import public
from tidemill.errors import InputError, PassingError
from tidemill.readers.sources.remote import Description, changed

if TYPE_CHECKING:
    import httpx

Result = TypeVar("Result")

_SILENCE_SECONDS = 30.0
_PAUSES = (0.25, 1.0, 3.0)
# A page that is made on request may claim to have been modified just now.
_JUST_NOW_SECONDS = 2
_BY_CONTENT = "sha256"


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def describe(url: str) -> Description | None:
    """The file's size, time and fingerprint, or None if there is no such file."""
    try:
        found = _retried(partial(_probe, url, "0-0"))
        if found.fingerprint and found.fingerprint == _retried(partial(_probe, url, "0-1")).fingerprint:
            return found
        return _by_content(url)._replace(modified=found.modified)
    except FileNotFoundError:
        return None


def has_changed(url: str, earlier: Description) -> bool:
    """A file that has no date is taken as its server first sent it, since nothing tells when it would be at rest."""
    if not earlier.fingerprint.startswith(_BY_CONTENT):
        now = describe(url)
        return now is None or now.fingerprint != earlier.fingerprint
    try:
        return bool(earlier.modified) and _by_content(url).fingerprint != earlier.fingerprint
    except FileNotFoundError:
        return True


def read(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    try:
        if fingerprint.startswith("ranged") and (content := _read_range(url, fingerprint, start, stop)):
            return content
        if not (kept := _kept(url, fingerprint)):
            kept.append(_retried(partial(_download, url, fingerprint))[0])
        return os.pread(kept[0].fileno(), stop - start, start)
    except FileNotFoundError:
        raise changed(url) from None


def _probe(url: str, byte_range: str) -> Description:
    """Without a fingerprint if the headers give none."""
    from email.utils import mktime_tz, parsedate_tz

    with _get(url, byte_range) as response:
        headers, ranged = response.headers, response.status_code == 206
        if ranged:
            # Or the connection could not be used again.
            list(response.iter_raw())
    size = (
        headers.get("Content-Range", "").rpartition("/")[2] if ranged else headers.get("Content-Length", "")
    )
    modified, now = (
        mktime_tz(date) if (date := parsedate_tz(headers.get(each))) else 0
        for each in ("Last-Modified", "Date")
    )
    has_version = "ETag" in headers or 0 < modified < (now or time.time()) - _JUST_NOW_SECONDS
    if not has_version or not size.isdecimal():
        return Description(0, modified, "")
    return Description(int(size), modified, f"{'ranged' if ranged else 'whole'}:{size}:{_version(response)}")


def _by_content(url: str) -> Description:
    copy, fingerprint = _retried(partial(_download, url, None))
    if not (kept := _kept(url, fingerprint)):
        kept.append(copy)
    return Description(copy.tell(), 0.0, fingerprint)


def _read_range(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    """Empty if the server sends the whole file after all. An answer that breaks off is taken up where it did."""
    content = bytearray()

    def read_on() -> bool:
        before = len(content)
        try:
            with _get(url, f"{start + before}-{stop - 1}") as response:
                _check_version(url, fingerprint, response)
                for piece in response.iter_raw() if response.status_code == 206 else ():
                    content.extend(piece)
        except PassingError:
            if len(content) == before:
                raise
        return len(content) > before

    while len(content) < stop - start:
        if not _retried(read_on):
            return b""
    return bytes(content)


@lru_cache(maxsize=8)
def _kept(url: str, fingerprint: str) -> list[IO[bytes]]:
    """The place for this process's copy of a file that isn't read by ranges."""
    return []


def _download(url: str, expected: str | None) -> tuple[IO[bytes], str]:
    """A nameless copy on disk, and the fingerprint of its content. A file that has grown since is cut to size."""
    is_by_content = expected is not None and expected.startswith(_BY_CONTENT)
    size = int(expected.split(":")[1]) if expected else None
    with _get(url, None) as response:
        if expected and not is_by_content:
            _check_version(url, expected, response)
        try:
            copy, digest = tempfile.TemporaryFile(), hashlib.sha256()  # noqa: SIM115
            for piece in response.iter_raw():
                digest.update(wanted := piece if size is None else piece[: size - copy.tell()])
                copy.write(wanted)
            copy.flush()
        except OSError as error:
            raise PassingError(f"Could not keep a temporary copy of {public(url)}: {error}.") from None
    fingerprint = f"{_BY_CONTENT}:{copy.tell()}:{digest.hexdigest()}"
    if is_by_content and fingerprint != expected:
        raise changed(url)
    return copy, fingerprint


def _version(response: httpx.Response) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))


def _check_version(url: str, fingerprint: str, response: httpx.Response) -> None:
    if not fingerprint.endswith(_version(response)):
        raise changed(url)


def _retried(request: Callable[[], Result]) -> Result:
    for pause in _PAUSES:
        with suppress(PassingError):
            return request()
        time.sleep(pause)
    return request()


@cache
def _client() -> httpx.Client:
    # Imported here because they take a good part of the time of a small prediction.
    import ssl

    import httpx

    # The system's authorities, which may include a company's own. Ranges count the file's own bytes.
    trust, headers = ssl.create_default_context(), {"User-Agent": "tidemill", "Accept-Encoding": "identity"}
    return httpx.Client(verify=trust, headers=headers, follow_redirects=True)


@contextmanager
def _get(url: str, byte_range: str | None) -> Iterator[httpx.Response]:
    import httpx

    headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
    try:
        with _client().stream("GET", url, headers=headers, timeout=_SILENCE_SECONDS) as response:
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
