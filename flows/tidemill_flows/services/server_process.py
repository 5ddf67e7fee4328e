"""The process of the embedded Prefect server. It serves an inherited socket until its standard input ends.

That input is a pipe from its parent, so even a parent that is killed leaves no server holding the port.
"""

import os
import signal
import socket
import sys
import threading

from tidemill_flows.services.retry import retrying

_GRACE_SECONDS = 3


def serve(descriptor: int) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(
        retrying(create_app(final=True)), log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
