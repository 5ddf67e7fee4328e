"""`tidemill scale`: change the number of workers of a running `up`."""

from argparse import Namespace

from tidemill.terminal import show
from tidemill_flows.services.clusters import resize
from tidemill_flows.services.home import Home


def scale(arguments: Namespace) -> int:
    show(resize(Home.of_user(), arguments.workers))
    return 0
