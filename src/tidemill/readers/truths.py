"""The ways of writing true and false."""

from __future__ import annotations

from collections.abc import Collection

PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("0", "1"))
_TRUTHS = {word: bool(place) for pair in PAIRS for place, word in enumerate(pair)}


def truth_among(value: str, known: Collection[str]) -> str | None:
    """The one of `known` that means what the value does, if they are nothing but true, false and missing."""
    truth = _TRUTHS.get(value.lower())
    if truth is None or len(known) > len(_TRUTHS):
        return None
    meanings = {_TRUTHS.get(each.lower()): each for each in sorted(known) if each}
    if meanings.keys() != {False, True}:
        return None
    same = meanings[truth]
    # Beside Y and N, a T is likelier a third code than another spelling.
    are_two_letters = all(len(each) == 1 and each.isalpha() for each in (value, same))
    return None if are_two_letters and value.lower() != same.lower() else same
