"""Ports on loopback."""

import socket

from tidemill.errors import InputError
from tidemill_flows.services.addresses import LOOPBACK


def listen(port: int, option: str) -> socket.socket:
    """A listening socket on loopback. Port 0 is any free one, and `option` is how the user chooses another."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OverflowError:
        raise InputError(f"{option} is {port}, but ports end at 65535.") from None
    except OSError as error:
        reason = "you may not use it" if isinstance(error, PermissionError) else "another program is using it"
        raise InputError(f"Can't listen on port {port}: {reason}. Choose another with {option}.") from None
