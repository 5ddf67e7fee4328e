"""Named objects in a folder or a bucket, durable once written.

obstore never calls fsync, so in a folder this module does: a log entry must not outlive the data that it names.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError

from tidemill.config.locations import is_url, public
from tidemill.errors import InputError, PassingError
from tidemill.store.names import unique_name

if TYPE_CHECKING:
    from obstore.store import ObjectStore
    from typing_extensions import Buffer

_REQUEST = re.compile(r"Error performing [A-Z]+ (https?://[^/\s]+)")
_CODE = re.compile(r"<Code>(\w+)</Code>")


def open_url(url: str) -> ObjectStore:
    """The objects under a URL. Buckets take their endpoint and credentials from the environment."""
    endpoints = (value for name, value in os.environ.items() if name.startswith("AWS_ENDPOINT"))
    plain_http = any(each.startswith("http://") for each in (url, *endpoints))
    try:
        return obstore.store.from_url(
            url,
            client_options={"allow_http": True} if plain_http else None,
            retry_config={"max_retries": 6, "retry_timeout": timedelta(seconds=30)},
        )
    except (BaseError, ValueError) as error:
        raise InputError(f"Tidemill can't open the URL {public(url)}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    """obstore follows its message with a dump of the Rust error."""
    return str(error).partition("\n")[0]


class BucketError(PassingError):
    """A bucket is missing or denies access. Unlike an InputError, it is never held against a sample file."""

    exit_status = InputError.exit_status


def bucket_failure(error: Exception, verb: str, url: str) -> PassingError | None:
    """What a bucket's answer, or its silence, means to a user. obstore tells these apart only in its text."""
    text, start = str(error), f"Could not {verb} {public(url)}"
    request = _REQUEST.search(text)
    if request is None:
        return None
    server, code = public(request[1]), _CODE.search(text)
    if code and code[1] == "NoSuchBucket":
        return BucketError(
            f"{start}: {server} has no bucket named {urlsplit(url).hostname}. Create it, or correct the URL."
        )
    if re.search(r"status code: 40[13] ", text):
        return BucketError(
            f"{start}: {server} denied access{f' ({code[1]})' if code else ''}. Check the credentials in the "
            "environment (for S3: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) and their rights."
        )
    if "HTTP error" in first_line(error):
        return PassingError(
            f"{start}: no answer from {server}. Check the network and the environment (for S3: AWS_ENDPOINT_URL, "
            "and AWS_ACCESS_KEY_ID unless this machine has a role of its own). Nothing committed is lost."
        )
    return None


@dataclass(frozen=True)
class Listed:
    key: str
    size: int
    modified: float


@dataclass(frozen=True)
class Store:
    """A missing key raises FileNotFoundError. A full disk or a lost connection raises PassingError."""

    location: str

    def __post_init__(self) -> None:
        if not is_url(self.location):
            object.__setattr__(self, "location", str(Path(self.location).absolute()))
        elif (url := urlsplit(self.location)).password or url.query:
            raise InputError(
                "The store's URL holds a password or a query. Give credentials in the environment instead."
            )

    def __reduce__(self) -> tuple[type[Store], tuple[str]]:
        # Only the location travels: each process brings credentials of its own.
        return Store, (self.location,)

    def path(self, key: str) -> str:
        """Where a user finds this key."""
        return f"{self.location.rstrip('/')}/{key}"

    def get(self, key: str) -> memoryview:
        if not is_url(self.location) and not Path(self.location).is_dir():
            raise FileNotFoundError(self.location)
        with self._explained("read", key):
            return memoryview(self._objects.get(key).bytes())

    def get_range(self, key: str, start: int, stop: int) -> bytes:
        """The bytes come short if the object ends among them."""
        with self._explained("read", key):
            if is_url(self.location):
                return bytes(self._objects.get_range(key, start=start, end=stop))
            # obstore would hand the read to another thread, and waking that takes longer than a chunk's read.
            descriptor = os.open(self.path(key), os.O_RDONLY)
            try:
                return os.pread(descriptor, stop - start, start)
            finally:
                os.close(descriptor)

    def put(self, key: str, data: Buffer) -> None:
        self.put_all({key: data})

    def put_all(self, objects: Mapping[str, Buffer]) -> None:
        """Write objects and then flush them together, which costs a file system one journal commit."""
        if not is_url(self.location):
            with self._explained("create", ""):
                Path(self.location).mkdir(parents=True, exist_ok=True)
        for written, (key, data) in enumerate(objects.items()):
            try:
                with self._explained("write", key):
                    self._objects.put(key, data, use_multipart=False)
            except PassingError:
                # Or each failed run would eat whatever room had been made on a full disk.
                if not is_url(self.location):
                    self.delete(list(objects)[:written])
                raise
        self._flush(objects)

    def create(self, key: str, data: bytes) -> bool:
        """Write an object unless it exists. Of several writers of one key, exactly one gets True."""
        with self._explained("write", key):
            try:
                if is_url(self.location):
                    self._objects.put(key, data, mode="create")
                else:
                    self._link(key, data)
            except AlreadyExistsError:
                return False
        return True

    def list(self, prefix: str) -> tuple[Listed, ...]:
        """The objects under a folder, at any depth, by key."""
        if not is_url(self.location) and not Path(self.location, prefix).is_dir():
            return ()
        with self._explained("list", prefix):
            found = self._objects.list(prefix).collect()
        listed = (Listed(o["path"], o["size"], o["last_modified"].timestamp()) for o in found)
        return tuple(sorted(listed, key=lambda each: each.key))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            try:
                with self._explained("delete", key):
                    self._objects.delete(key)
            except FileNotFoundError:
                continue
            if not is_url(self.location):
                self._remove_empty_folders(key)

    @cached_property
    def _objects(self) -> ObjectStore:
        if is_url(self.location):
            return open_url(self.location)
        return obstore.store.LocalStore(self.location)

    def _remove_empty_folders(self, key: str) -> None:
        # The top folders stay, since another run may be about to write into them.
        with suppress(OSError):
            for folder in Path(key).parents[:-2]:
                Path(self.location, folder).rmdir()

    def _link(self, key: str, data: bytes) -> None:
        # Flushed before it has its name, so that a power cut can't leave an empty entry in the log.
        draft = unique_name("drafts")
        self.put(draft, data)
        try:
            self._objects.copy(draft, key, overwrite=False)
        finally:
            self.delete([draft])
        self._flush([key])

    def _flush(self, keys: Iterable[str]) -> None:
        if is_url(self.location):
            return
        files = [Path(key) for key in keys]
        folders = {folder for file in files for folder in file.parents}
        for path in [*files, *sorted(folders, reverse=True)]:
            with self._explained("write", str(path)):
                descriptor = os.open(Path(self.location, path), os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            if failure := bucket_failure(error, verb, self.path(key)):
                raise failure from error
            if isinstance(error, FileNotFoundError):
                raise
            raise PassingError(
                f"Could not {verb} {self.path(key)}: {first_line(error)}. "
                "Nothing committed is lost; run again once the store is in order."
            ) from error
