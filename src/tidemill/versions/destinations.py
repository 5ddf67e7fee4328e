"""The places to which predictions must not be written: the inputs, the config, the store and the sample files."""

from collections.abc import Sequence
from pathlib import Path

from tidemill.config.loading import find_store, sample_locations
from tidemill.config.locations import is_url
from tidemill.errors import InputError
from tidemill.readers.sources.files import Source, would_find
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger


def check_output(output: Path, where: str, inputs: Sequence[Source], samples: Sequence[str] = ()) -> None:
    """`where` is a config or a store, and `inputs` are the files to predict for. A store names no `samples`."""
    store = find_store(where)
    stored = (
        {each.location for each in Ledger(open_store(store)).deliveries.values()} if output.is_file() else ()
    )
    if output.exists() and any(would_find(each.location, output) for each in inputs if not each.members):
        reason = "is the file to predict for"
    elif Path(where).is_file() and would_find(where, output):
        reason = "is the config"
    elif not is_url(store) and output.resolve().is_relative_to(Path(store).resolve()):
        reason = "lies in the store"
    elif any(would_find(each, output) for each in (*sample_locations(where), *samples, *stored)):
        reason = f"{'is' if output.exists() else 'would be taken for'} one of the model's sample files"
    else:
        return
    raise InputError(f"{output} {reason}. Give the output another name or folder.")
