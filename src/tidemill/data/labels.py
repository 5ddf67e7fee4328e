"""Labels: their aliases, and those too much alike to be different classes without the user's word."""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import quoted
from tidemill.readers.limits import MAX_CLASSES
from tidemill.readers.spelling import Spelling, is_number

_AS_WRITTEN = Spelling(missing=())
_TRUTHS = {"false": 0.0, "true": 1.0}


def aliases_of(data: DataConfig) -> dict[str, str]:
    """The config's aliases, spelled as labels are stored."""
    return {_AS_WRITTEN.text(label): _AS_WRITTEN.text(meant) for label, meant in data.aliases.items()}


def likeness(label: str) -> str | float:
    """Equal for labels that differ only by case, spacing or final punctuation, or are the same number."""
    if math.isfinite(number := _AS_WRITTEN.number(digits := label.rstrip("."))):
        # Whole, since long codes that differ would be one float.
        return int(digits) if digits.removeprefix("-").isdecimal() else number
    word = "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".,;:!?\u3002") or label
    return _TRUTHS.get(word, word)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then text."""
    return sorted(labels, key=lambda label: (_AS_WRITTEN.number(label), label))


def check_labels(name: str, counts: Mapping[str, int], known: Iterable[str], data: DataConfig) -> None:
    """Refuse a file whose labels would make classes that are probably slips."""
    aliases = aliases_of(data)
    known = {aliases.get(label, label) for label in known}
    new = sorted(counts.keys() - known, key=lambda label: (-counts[label], label))
    check_class_count(name, len(known) + len(new))
    classes = {likeness(label): label for label in sorted(known)}
    declared = {label for label, meant in aliases.items() if label == meant}
    slips = {}
    for label in new:
        like = classes.setdefault(likeness(label), label)
        if like != label and not {label, like} & declared:
            slips[label] = like
    if slips:
        label, like = next(iter(slips.items()))
        raise InputError(
            f"{name}: the label {quoted(label)} differs from {quoted(like)} only in how it is written. "
            f"If they are one class, set data.aliases = {_toml(slips)}. "
            f"If not, set data.aliases = {_toml({each: each for each in slips})}."
        )
    words = [label for label in classes.values() if not is_number(label.rstrip("."))]
    word = words[0] if len(words) == 1 < len(classes) - 1 and words[0] in set(new) - declared else None
    if word and (counts[word] == 1 or Spelling(missing=data.missing).is_missing(word)):
        rows = "one row has" if counts[word] == 1 else f"{counts[word]:,} rows have"
        raise InputError(
            f"{name}: {rows} the label {quoted(word)}, and every other label is a number. Correct it, "
            f"list it in data.missing, or make it a class with data.aliases = {_toml({word: word})}."
        )


def check_class_count(name: str, count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"{name} makes {count:,} classes or more; the limit is {MAX_CLASSES:,}. "
            'Check data.target, or set data.task = "regression".'
        )


def _toml(aliases: Mapping[str, str]) -> str:
    pairs = [" = ".join(json.dumps(text, ensure_ascii=False) for text in pair) for pair in aliases.items()]
    return "{" + ", ".join(pairs[:20]) + "}"
