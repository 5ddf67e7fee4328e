"""Locations, which are paths or URLs."""

import os
from pathlib import Path
from urllib.parse import urlsplit


def is_url(location: str) -> bool:
    return "://" in location


def public(location: str) -> str:
    """A location that is fit to store or print: a URL's query and user part may hold a secret."""
    if not is_url(location):
        return location
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def absolute(location: str, base: Path) -> str:
    return location if is_url(location) else os.path.normpath(base / os.path.expanduser(location))  # noqa: PTH111
