"""Looking categories up in ONNX.

The tables hold the likely spellings of each category, with what the schema itself makes of each. Most texts are
found as they are. Only the others are tidied and lowered, since that is slow.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tidemill.data.features.inputs import unpadded
from tidemill.data.features.schema import Schema
from tidemill.export.onnx_arrays import Array, spaced, stacked
from tidemill.readers.truths import PAIRS

_NOT_LISTED = -2
# A category of more words is found only as it was spelled.
_MOST_WORDS = 12
_NO_WORD = "\x1f"


def category_places(texts: Mapping[int, Array], schema: Schema) -> Array:
    """(rows, columns): what `Encoder.lookups` gives for each text."""
    known: dict[int, list[str]] = {column: [] for column in texts}
    for each in (*schema.inputs, *schema.vocabulary):
        if each.form == "is":
            known[each.column].append(each.detail)
    found = stacked(
        [
            texts[column].looked_up(_meanings(schema, column, ["", *known[column]]), _NOT_LISTED)
            for column in texts
        ]
    )
    # A last text that is never found keeps the others from being an empty vector.
    places = found.apply("Reshape", [-1]).joined([_NOT_LISTED])
    others = places.apply("Equal", _NOT_LISTED).apply("NonZero").take(0)
    odd = stacked([*texts.values()]).apply("Reshape", [-1]).joined([""]).take(others)
    tags = odd.constant([f"{column} " for column in texts]).take(others.apply("Mod", len(texts)))
    places = places.apply("ScatterElements", others, _respelled(odd, tags, schema, known))
    return places.without_last().apply("Reshape", [-1, len(texts)])


def _respelled(texts: Array, tags: Array, schema: Schema, known: Mapping[int, Sequence[str]]) -> Array:
    """The places of texts in another case or spacing. Each has a tag that names its column."""
    count = 1 + min(
        _MOST_WORDS, max((len(each.split()) for own in known.values() for each in own), default=1)
    )
    as_written: dict[str, int] = {}
    lowered: dict[str, int] = {}
    for column, categories in known.items():
        usual = [*sorted(schema.spelling_of(column).marks), *(word for pair in PAIRS for word in pair)]
        meanings = _meanings(schema, column, [*_spellings([*categories, *usual])])
        opposite = _meanings(schema, column, [text.swapcase() for text in meanings])
        for text, place in meanings.items():
            words = [word for word in text.split(" ") if word]
            if len(words) < count:
                key = f"{column} " + " ".join(words + [_NO_WORD] * (count - len(words)))
                if place >= 0 and opposite[text.swapcase()] == place:
                    lowered[key.encode().lower().decode()] = place
                else:
                    as_written[key] = place
    tidy = tags.then(spaced(texts.words(count, _NO_WORD)))
    places = tidy.looked_up(as_written, _NOT_LISTED)
    return places.apply("Equal", _NOT_LISTED).where(tidy.lower().looked_up(lowered, -1), places)


def _spellings(categories: Sequence[str]) -> Iterator[str]:
    widest = max((len(each) for each in categories if each.isdecimal()), default=0)
    for each in categories:
        yield each
        if each.removeprefix("-").isdecimal():
            digits = unpadded(each)
            yield from (f"{digits}.0", *(digits.zfill(width) for width in range(len(digits), widest + 2)))
        elif not each.isascii():
            yield from (each.lower(), each.upper(), each.title(), unicodedata.normalize("NFD", each))


def _meanings(schema: Schema, column: int, texts: Sequence[str]) -> dict[str, int]:
    stored = list(map(schema.spelling_of(column).text, texts))
    places = schema.encoder.lookups({column: stored}).get(column, np.full(len(texts), -1))
    return dict(zip(texts, places.tolist(), strict=True))
