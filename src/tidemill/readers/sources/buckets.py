"""Sample files in buckets, through obstore."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError, PreconditionError

from tidemill.errors import InputError, PassingError
from tidemill.readers.sources import odd_keys
from tidemill.readers.sources.globs import fits
from tidemill.readers.sources.remote import Description, changed
from tidemill.store.bucket import bucket_failure, cloud_settings, open_url
from tidemill.store.objects import first_line

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

# A request is repeated only in its first minutes, so each must be short even on a slow link.
_REQUEST_BYTES = 8 << 20
_ODD_KEY = re.compile(r'Path "(.*?)" contained|illegal character sequence .* path segment "(.*?)"')


def describe(url: str) -> Description | None:
    """An object's size, time and fingerprint, or None if there is no such object."""
    try:
        if odd_keys.is_odd(url):
            return odd_keys.describe(url)
        with _bucket(url) as (objects, key):
            return _description(objects.head(key))
    except FileNotFoundError:
        return None


def read(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    ranges = [(each, min(each + _REQUEST_BYTES, stop)) for each in range(start, stop, _REQUEST_BYTES)]
    try:
        if odd_keys.is_odd(url):
            return b"".join(odd_keys.read(url, fingerprint, *each) for each in ranges)
        with _bucket(url) as (objects, key):
            return b"".join(
                objects.get(key, options={"range": each, "if_match": fingerprint}).bytes() for each in ranges
            )
    except FileNotFoundError:
        raise changed(url) from None


def matches(pattern: str) -> list[tuple[str, Description]] | None:
    """The objects under a folder or glob, or None if the pattern can only name one object.

    Brackets are taken literally where that finds something, as on a disk. An object without bytes is no file:
    it is how consoles, Hadoop and Azure mark a folder.
    """
    is_one = not re.search(r"[*?]|/$", pattern) and pattern.count("/") > 2
    exact = describe(pattern) if is_one else None
    if exact and exact.size:
        return None
    for folder in dict.fromkeys(_folder(pattern, magic) for magic in (r"[*?]", r"[*?[]")):
        if listed := _listed(folder):
            break
    wanted = list(filter(None, pattern[len(folder) :].split("/"))) or ["**"]
    if is_one and not listed and not exact and "[" not in pattern:
        return None
    return [
        (f"{folder}/{path}", description)
        for path, description in listed.items()
        if description.size and fits(list(filter(None, path.split("/"))), wanted)
    ]


def _folder(pattern: str, magic: str) -> str:
    literal = re.split(magic, pattern)[0]
    return pattern.rstrip("/") if literal == pattern else literal.rpartition("/")[0]


def _listed(folder: str) -> dict[str, Description]:
    """By their keys below the folder."""
    if odd_keys.is_odd(folder):
        return odd_keys.listed(folder)
    with _bucket(folder) as (objects, prefix):
        try:
            found = objects.list(prefix or None).collect()
        except (BaseError, ValueError) as error:
            if not (odd := _ODD_KEY.search(str(error))):
                raise
            if not odd_keys.is_s3(folder):
                raise InputError(
                    f"{folder} holds the key {odd[1] or odd[2]!r}, which Tidemill can read only on S3. Rename it."
                ) from None
            return odd_keys.listed(folder)
    return {each["path"][len(prefix) :].lstrip("/"): _description(each) for each in found}


def _description(meta: ObjectMeta) -> Description:
    # Azure quotes an ETag when asked for one object, but not in a listing.
    tag = (meta["e_tag"] or "").strip('"')
    return Description(meta["size"], meta["last_modified"].timestamp(), f'"{tag}"' if tag else "*")


@contextmanager
def _bucket(url: str) -> Iterator[tuple[ObjectStore, str]]:
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    try:
        yield _client(f"{scheme}://{bucket}", tuple(cloud_settings(url).items())), key
    except PreconditionError:
        raise changed(url) from None
    except (BaseError, FileNotFoundError) as error:
        if failure := bucket_failure(error, "read", url):
            raise failure from error
        if isinstance(error, FileNotFoundError):
            raise
        raise PassingError(f"Could not read {url}: {first_line(error)}") from error
    except ValueError as error:
        raise InputError(f"Tidemill can't read {url}: {first_line(error)}. Rename it.") from None


@lru_cache(maxsize=8)
def _client(bucket: str, _settings: tuple[tuple[str, str], ...]) -> ObjectStore:
    return open_url(bucket)
