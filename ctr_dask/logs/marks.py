"""Choosing a log's decimal mark, and what groups its thousands."""

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs import cells
from ctr_dask.logs.samples import any_match, filled, share
from ctr_dask.settings.input import InputSettings

WITH_COMMA = r"^[+-]?\d+(,\d+)?([eE][+-]?\d+)?$"
POINTED = r"^[+-]?(0|[1-9]\d{0,2}(\.\d{3})*)$"
GROUPINGS = [(",", "."), (".", ","), (" ", ","), (" ", "."), ("'", ".")]


def choose_marks(sample: pa.Table, settings: InputSettings, where: str) -> tuple[str, str | None]:
    """The decimal mark and that of thousands. A number with both, as 1,234.5, leaves no doubt."""
    texts = [column for column in sample.columns if column.type == pa.string()]
    for column in texts if not (settings.decimal or settings.thousands) else ():
        if not any_match(column, r"\d\D\d{3}[.,]\d"):
            continue
        values = cells.without_currency(filled(column))
        for thousands, decimal in GROUPINGS:
            group = r"\p{Zs}" if thousands == " " else f"[{thousands}]"
            start = rf"^[+-]?(0|[1-9]\d{{0,2}})({group}\d{{3}})"
            both = any_match(values, rf"{start}+[{decimal}]\d+$")
            if both and share(values, rf"{start}*([{decimal}]\d+)?$") > 0.99:
                as_decimal = rf"^[+-]?(0{group}\d+|\d+{group}(\d\d?|\d{{4,}}))$"
                if not any(any_match(other, as_decimal) for other in texts):
                    return decimal, thousands
    return _choose_decimal(sample, settings, where), settings.thousands


def _choose_decimal(sample: pa.Table, settings: InputSettings, where: str) -> str:
    """The decimal mark of the columns in `sample` that hold nothing but numbers."""
    if settings.decimal or settings.thousands in (".", ","):
        return settings.decimal or {".": ",", ",": "."}[settings.thousands or ","]
    commas, points = {}, False
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        if column.type != pa.string() or not any_match(column, r"\d[.,]\d"):
            continue
        values = filled(column)
        if share(values, WITH_COMMA) > 0.99 and any_match(values, r"\d,\d"):
            commas[name] = values.filter(pc.match_substring(values, ","))
        # 382 beside 1.382, and never 1382 or 1.38: the points may well group thousands.
        grouped = values.filter(pc.match_substring(values, "."))
        if 3 <= len(grouped) < len(values) and share(values, POINTED) == 1:
            raise unclear_number(where, name, grouped[0].as_py())
        points |= share(values, cells.NUMBER) == 1
    if points or not commas:
        return "."
    if all(share(values, r"^[+-]?[1-9]\d{0,2},\d{3}$") == 1 for values in commas.values()):
        name, values = next(iter(commas.items()))
        raise unclear_number(where, name, values[0].as_py())
    return ","


def unclear_number(where: str, name: str, value: str) -> InputError:
    return InputError(
        f"{where}: column {name!r} holds numbers such as {value!r}, which can be read in two "
        "ways. Name the marks with --set input.decimal=MARK and --set input.thousands=MARK; "
        f"or, if they are codes, --set columns.categories={name}."
    )
