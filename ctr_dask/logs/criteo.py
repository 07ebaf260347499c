"""Knowing Criteo's log, which has no header, by its shape."""

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.logs import cells
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.samples import filled, share
from ctr_dask.logs.schema import Role

COUNTS = tuple(f"I{n}" for n in range(1, 14))
TOKENS = tuple(f"C{n}" for n in range(1, 27))
CRITEO_ROLES: list[Role] = ["number" if name in COUNTS else "category" for name in COUNTS + TOKENS]


def criteo_names(sample: pa.Table) -> list[str] | None:
    """Criteo's names for the columns, if these have its shape: an id and the label may lead."""
    if names := exact_criteo_names(sample):
        return names
    # A separator at the end of every line adds an empty column.
    if sample.num_columns > len(CRITEO_ROLES) and not len(filled(sample.columns[-1])):
        names = exact_criteo_names(sample.remove_column(sample.num_columns - 1))
    return names and [*names, f"column_{sample.num_columns}"]


def exact_criteo_names(sample: pa.Table) -> list[str] | None:
    lead = sample.num_columns - len(CRITEO_ROLES)
    if lead not in (0, 1, 2) or any(cells.is_list(kind) for kind in sample.schema.types):
        return None
    top = sample[:200].columns
    counts, tokens = top[lead : lead + len(COUNTS)], top[lead + len(COUNTS) :]
    token = "^[0-9a-f]{8}$"
    if share(filled(_joined(counts)), r"^[+-]?[\d.,]+([eE][+-]?\d+)?$") < 0.9:
        return None
    if min(share(filled(part), token) for part in (_joined(tokens), tokens[0])) < 0.5:
        return None
    if share(counts[-1], token) > 0.5 or not len(filled(_joined(tokens))):
        return None
    labelled = lead == 2 or (lead == 1 and len(pc.unique(top[0])) < max(len(top[0]), 3))
    return [*["id"] * (lead - labelled), *["label"] * labelled, *COUNTS, *TOKENS]


def _joined(columns: list[Cells]) -> Cells:
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
