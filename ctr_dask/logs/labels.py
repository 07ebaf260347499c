"""Reading labels in their many spellings."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.logs.cells import NUMBER, Cells, to_text

YES = frozenset({"1", "true", "yes", "t", "y"})
NO = frozenset({"0", "false", "no", "f", "n"})
OPPOSITES = {"1": "0", "true": "false", "yes": "no", "t": "f", "y": "n"}


def spelling(value: str) -> str:
    """One spelling for labels that mean the same.

    Examples
    --------
    >>> [spelling(value) for value in ("1.0", "+1", " Yes")]
    ['1', '1', 'yes']
    """
    value = value.strip().casefold()
    digits = re.sub(r",(0{1,2})$", r".\1", value)
    if re.match(NUMBER, digits) and float(digits).is_integer() and abs(float(digits)) < 2**53:
        return str(int(float(digits)))
    return value


def usual_pair(values: Iterable[str]) -> tuple[str, str] | None:
    """The non-click and the click, if the two commonest `values` are such as 0/1 or no/yes."""
    seen = list(dict.fromkeys(map(spelling, values)))[:2]
    yes = [value for value in seen if value in YES]
    no = [value for value in seen if value in NO or value == "-1"]
    if not seen or len(yes) > 1 or len(no) > 1 or len(yes) + len(no) < len(seen):
        return None
    if not yes:
        yes = [next((word for word, other in OPPOSITES.items() if other == no[0]), "1")]
    return (no[0] if no else OPPOSITES[yes[0]], yes[0])


def respell(classes: Sequence[str], values: Iterable[str]) -> tuple[str, ...]:
    """A model's two classes as another log writes them.

    -1 and 0 cannot simply both count as a non-click: beside 0 and 1, -1 often means unknown.
    """
    pair = usual_pair(values)
    if pair is None or usual_pair(classes) is None:
        return tuple(classes)
    return pair if spelling(classes[-1]) in YES else pair[::-1]


def to_classes(cells: Cells, classes: Sequence[str], binary: bool) -> Cells:
    """Each label's place in `classes`, or null if it has none."""
    text = to_text(cells)
    kind = pa.int8() if binary else pa.int32()
    places = pc.index_in(text, pa.array(classes, pa.string()))
    if not places.null_count:
        return places.cast(kind)
    known = {spelling(name): place for place, name in enumerate(classes)}
    if binary and (pair := usual_pair(classes)):
        for name, synonyms in zip(pair, (NO, YES), strict=True):
            if name in synonyms:
                known |= dict.fromkeys(synonyms, known[name])
    distinct = pc.unique(text)
    found = pa.array([known.get(spelling(value)) for value in distinct.to_pylist()], kind)
    return pc.coalesce(places.cast(kind), pc.take(found, pc.index_in(text, distinct)))


def commonest(cells: Cells) -> list[str]:
    """The distinct labels that are not empty, the most frequent first."""
    counts = pc.value_counts(pc.utf8_trim_whitespace(to_text(cells)))
    order = pc.array_sort_indices(counts.field("counts"), order="descending")
    return [value for value in counts.field("values").take(order).to_pylist() if value]
