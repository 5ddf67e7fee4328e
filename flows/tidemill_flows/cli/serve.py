"""The command `serve`: predictions over HTTP, from whichever version is live."""

import os
from argparse import Namespace

from tidemill.config.loading import find_store
from tidemill.store import open_store
from tidemill.terminal import tell
from tidemill.versions.following import Follower
from tidemill_flows.serving.app import create_app
from tidemill_flows.serving.server import open_port, run, url_of
from tidemill_flows.serving.watching import Watcher


def serve(arguments: Namespace) -> int:
    # From the environment, since every user of the machine can read a command line.
    token = os.environ.get("TIDEMILL_TOKEN", "").strip() or None
    watcher = Watcher(Follower(open_store(find_store(arguments.where)), arguments.version), tell)
    with open_port(arguments.host, arguments.port, token) as listener:
        if not arguments.wait:
            watcher.follower.refresh()
            assert watcher.follower.model
            tell(f"Serving version {watcher.follower.model.version}.")
        app = create_app(watcher, token, round(arguments.max_body * 2**20))
        watcher.look()
        tell(f"Ready. POST rows to {url_of(listener)}/predict")
        with watcher.looking(arguments.poll):
            run(app, listener)
    return 0
