"""A place that holds no file, told from one that isn't there."""

import pytest

from tests.project import IN_PROCESS, blobs
from tidemill.errors import InputError
from tidemill.pipeline.ingesting.places import require_files, vanished_folders


@pytest.mark.parametrize("place", ["incoming", "incoming/*.csv", "incoming/**/*.csv", "incoming/a.csv"])
def test_stored_files_may_go_but_not_their_folder(project, place):
    settings, file = {"data.train": [str(project.folder / place)]}, project.deliver("a.csv", blobs(20, 0))
    project.ingest(settings)
    file.unlink()
    assert not vanished_folders(project.config(settings), IN_PROCESS)
    project.incoming.rmdir()
    assert vanished_folders(project.config(settings), IN_PROCESS) == [str(project.incoming)]


@pytest.mark.parametrize("mistyped", ["incoming/*.cvs", "incomming/*.csv", "incoming/b.csv"])
def test_each_place_that_is_typed_must_have_a_file(project, mistyped):
    right = str(project.deliver("a.csv", blobs(20, 0)))
    require_files(project.config({"data.train": [right]}), IN_PROCESS)
    with pytest.raises(InputError, match=mistyped[-5:].replace("*", "")):
        require_files(project.config({"data.train": [right, str(project.folder / mistyped)]}), IN_PROCESS)
