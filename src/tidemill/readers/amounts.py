"""Numbers with a currency, a percent sign, a unit or an accountant's minus: `$1,234.50`, `12.5%`, `3 kg`, `(7)`."""

from __future__ import annotations

import re
from typing import NamedTuple

_CURRENCY = r"(?:US|[ACR])?\$|[€£¥₹₩₽₺₪₫฿]"
_AMOUNT = re.compile(
    rf"([-+( ]*)({_CURRENCY})?([-+( ]*)([.,]?\d(?:[\d.,' \u2019]*\d)?)([) ]*)"
    rf"({_CURRENCY}|%|(?<= )[^\W\d_]{{1,4}}|kg|[cmk]m)?([-) ]*)"
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_LONGEST = 64


class Amount(NamedTuple):
    number: str  # with its sign, its grouping and its decimal mark
    unit: str


def split_amount(text: str) -> Amount | None:
    if len(text) > _LONGEST or not (found := _AMOUNT.fullmatch(text)):
        return None
    lead, before, inner, digits, middle, after, trail = found.groups("")
    sign = _SIGNS.get((lead + inner + middle + trail).replace(" ", ""))
    return None if sign is None or (before and after) else Amount(sign + digits, before or after)


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))
