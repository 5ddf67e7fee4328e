"""The store: a folder or a bucket of checked zarr groups, and the commit log that says which ones exist."""

from pathlib import Path
from urllib.parse import urlsplit

from tidemill.config.locations import is_url
from tidemill.errors import InputError
from tidemill.store.bucket import Bucket
from tidemill.store.folder import Folder
from tidemill.store.memory import SCHEME, Memory
from tidemill.store.objects import Store


def open_store(location: str) -> Store:
    """The store at a path or a URL, which need not exist yet."""
    if not is_url(location):
        return Folder(str(Path(location).absolute()))
    if location.startswith(SCHEME):
        return Memory(location)
    if (url := urlsplit(location)).password or url.query:
        raise InputError(
            "The store's URL holds a password or a query. Give credentials in the environment instead."
        )
    return Bucket(location)
