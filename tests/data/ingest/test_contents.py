"""A file's digests are part of the store's format, however the file is read."""

import hashlib

import pytest

from tidemill.data.ingest import contents
from tidemill.executor import serially
from tidemill.readers.sources.files import find

TEXT = b"x,y\n1,2\r\n33,44\n5,6\n77,8"


@pytest.mark.parametrize("piece", [1, 2, 3, 5, 10, 100])
def test_every_prefix_has_the_digest_of_its_blocks_digests(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(contents, "_BLOCK_BYTES", 10)
    monkeypatch.setattr(contents, "_READ_BYTES", piece)
    (file := tmp_path / "a.csv").write_bytes(TEXT)
    (source,) = find([str(file)])
    for lengths in (range(1, len(TEXT) + 1), [4, 20]):
        prefixes = contents.read_content(source, lengths, serially).prefixes
        for length in lengths:
            blocks = (TEXT[:length][start : start + 10] for start in range(0, length, 10))
            digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in blocks)).hexdigest()
            ends = (TEXT[at : at + 1] in (b"\r", b"\n") for at in (length - 1, length))
            assert prefixes[length] == contents.Prefix(digest, *ends)
