"""JSON that carries its own checksum, since a flipped digit would otherwise still parse."""

import json
import shlex
from typing import Any

import google_crc32c

from tidemill.errors import DamageError
from tidemill.store.objects import Store


def seal(record: dict[str, Any]) -> dict[str, Any]:
    """The record, with the CRC-32C of its compact JSON under `checksum`."""
    plain: dict[str, Any] = json.loads(json.dumps(record))
    return {**plain, "checksum": _checksum(plain)}


def read_sealed(store: Store, key: str, within: str | None = None) -> dict[str, Any]:
    """A sealed record, which is the whole object or its member `within`."""
    try:
        document = json.loads(bytes(store.get(key)))
        record: dict[str, Any] = document[within] if within else document
        if record.pop("checksum") == _checksum(record):
            return record
    except FileNotFoundError:
        raise damage(store, key, "is missing") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damage(store, key, "is not the JSON that was written") from None
    raise damage(store, key, "fails its checksum")


def damage(store: Store, key: str, what: str) -> DamageError:
    command = shlex.join(["tidemill", "check", store.location])
    return DamageError(
        f"The store is damaged: {store.path(key)} {what}. `{command}` says how to mend it.", key, what
    )


def checksum(content: bytes) -> str:
    return f"{google_crc32c.value(content):08x}"


def _checksum(record: dict[str, Any]) -> str:
    return checksum(json.dumps(record, separators=(",", ":")).encode())
