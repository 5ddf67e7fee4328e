"""Ports to listen on."""

import errno
import socket

from tidemill.errors import InputError
from tidemill_flows.services.addresses import LOOPBACK


def listen(port: int, option: str, address: str = LOOPBACK) -> socket.socket:
    """A listening socket. Port 0 is any free one, and `option` is how the user chooses another."""
    try:
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except OverflowError:
        raise InputError(f"{option} is {port}, but ports end at 65535.") from None
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise InputError(f"Can't listen on {address}, which is no address of this machine.") from None
        reason = "you may not use it" if isinstance(error, PermissionError) else "another program is using it"
        raise InputError(f"Can't listen on port {port}: {reason}. Choose another with {option}.") from None
