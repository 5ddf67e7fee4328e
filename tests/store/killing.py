"""A kill at a chosen write, without a process of its own."""

from itertools import count

from tidemill.store.folder import Folder


class Killed(BaseException):
    pass


def die_at_write(patch, writes_left):
    """From then on nothing reaches the disk, as after a SIGKILL."""
    writes = count()

    def dying(method):
        def call(store, *arguments):
            if next(writes) >= writes_left:
                raise Killed
            return method(store, *arguments)

        return call

    for name in ("_put", "_delete"):
        patch.setattr(Folder, name, dying(getattr(Folder, name)))
