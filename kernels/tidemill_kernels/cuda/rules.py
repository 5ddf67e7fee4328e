"""The optimisers' formulas as CUDA source, found by running each on values that spell what is done to them."""

from collections.abc import Callable
from typing import Any

from tidemill_kernels.reference.rules import RULES, Constants, recurrence, with_functions


class _Text(str):
    __slots__ = ()


def _spelling(pattern: str) -> Callable[..., _Text]:
    return lambda *values: _Text(
        pattern.format(*(each if isinstance(each, str) else f"{float(each)!r}f" for each in values))
    )


_Text.__neg__ = _spelling("(-{})")  # type: ignore[operator]
for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    setattr(_Text, f"__{_name}__", _spelling(f"({{0}} {_sign} {{1}})"))
    setattr(_Text, f"__r{_name}__", _spelling(f"({{1}} {_sign} {{0}})"))


def number_of(kind: str) -> int:
    """The `rule` for which `apply_rule` applies this optimiser's formula."""
    return list(RULES.values()).index(recurrence(kind))


def source() -> str:
    w, g, first, second = map(_Text, ("w", "g", "first", "second"))
    numbers: list[Any] = [_Text(f"c.{name}") for name in Constants._fields]
    cases = []
    for number, kind in enumerate(RULES):
        formula = with_functions(kind, fma=_spelling("fmaf({}, {}, {})"), sqrt=_spelling("sqrtf({})"))
        results = ", ".join(formula(w, g, first, second, Constants(*numbers)))
        cases.append(f"    if (rule == {number}) return {{{results}}};\n")
    return (
        f"struct Constants {{ float {', '.join(Constants._fields)}; }};\n"
        "struct Next { float weight, first, second; };\n"
        "__device__ inline Next apply_rule(int rule, float w, float g, float first, float second, Constants c) {\n"
        f"{''.join(cases)}    return {{__int_as_float(0x7fc00000), first, second}};\n}}\n"
    )
