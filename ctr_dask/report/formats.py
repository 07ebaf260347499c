"""Numbers and users' text as people read them. An undefined number is a dash."""

import json
import re
import zlib
from decimal import Decimal
from typing import Any

UNDEFINED = "–"
ABOUT = "≈"  # Before a number, a tilde passes for a minus.
LONGEST_VALUE = 60
# Control codes, line breaks, what reorders the text after it, and bytes that were no text.
UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Text with control codes and direction overrides spelled out.

    >>> print(plain("a\\x1b[31m"))
    a\\x1b[31m
    """
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def token(value: object) -> str:
    """A column's value. A long one keeps both ends, and a checksum tells it from its like."""
    text = "(missing)" if value in ("", None) else str(value)
    if len(text) <= LONGEST_VALUE:
        return text
    checksum = zlib.crc32(text.encode(errors="replace")) % 16**6
    return f"{text[: LONGEST_VALUE // 2]}…{text[-LONGEST_VALUE // 3 :]} #{checksum:06x}"


def exact(value: float) -> str:
    """A number that the user gave, with all its digits.

    >>> exact(1234.567), exact(0.00002), exact(2.0)
    ('1,234.567', '0.00002', '2')
    """
    return f"{Decimal(repr(value)).normalize():,f}"


def score(value: float | None) -> str:
    """A metric: four decimals, or more where they would show fewer than three digits."""
    if value is None:
        return UNDEFINED
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.4f}"


def number(value: float | None) -> str:
    """A number of any size, to about four digits.

    >>> number(1234567.8), number(3.14159), number(0.2)
    ('1,234,568', '3.142', '0.2')
    """
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def signed(value: float | None) -> str:
    return ("+" if value is not None and value > 0 else "") + score(value)


def percent(share: float | None) -> str:
    """A share, with enough decimals for a rare click.

    >>> percent(0.2568), percent(0.0265), percent(0.00102)
    ('25.7%', '2.65%', '0.102%')
    """
    if share is None:
        return UNDEFINED
    if share == 0 or share == 1:
        return f"{share:.0%}"
    return f"{100 * share:#.3g}%" if abs(share) < 0.1 else f"{share:,.1%}"


def money(amount: float | None) -> str:
    if amount is None:
        return UNDEFINED
    return f"{amount:.2g}" if 0 < abs(amount) < 0.01 else f"{amount:,.2f}"


def times(factor: float | None) -> str:
    return UNDEFINED if factor is None else f"{factor:,.2f}×"


def seconds(duration: float) -> str:
    return f"{duration:.1f} s" if duration < 120 else f"{duration / 60:.1f} min"


def span(interval: list[float] | None) -> str:
    return UNDEFINED if interval is None else f"{score(interval[0])} to {score(interval[1])}"


def setting(value: Any) -> str:
    """A setting much as a config file would have it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return f"{value:.6g}"
    return UNDEFINED if value is None else json.dumps(value, ensure_ascii=False, default=str)
