"""Who may use the service: whoever has its token, or without one, the programs of this machine."""

import hmac
from functools import lru_cache
from ipaddress import ip_address

from fastapi import HTTPException, Request


def check_access(request: Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), token.encode()):
            raise HTTPException(
                401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            )
    # A web page can point a name of its own at loopback, and a browser then lets it read the answers.
    elif not _is_local(request.headers.get("host", "localhost")):
        raise HTTPException(
            403, "Ask for localhost, or start the service with TIDEMILL_TOKEN to use any name."
        )


@lru_cache(maxsize=16)
def _is_local(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
