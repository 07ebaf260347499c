"""What the cells of a sample look like."""

import pyarrow.compute as pc

from ctr_dask.logs import cells
from ctr_dask.logs.cells import Cells


def filled(text: Cells) -> Cells:
    return pc.utf8_trim_whitespace(cells.to_text(text).filter(pc.invert(cells.is_missing(text))))


def share(values: Cells, pattern: str) -> float:
    """The share of `values` that match; 1 if there are none."""
    return pc.mean(pc.match_substring_regex(values, pattern)).as_py() if len(values) else 1.0


def any_match(values: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())
