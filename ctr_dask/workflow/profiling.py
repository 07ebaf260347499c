"""Describing a log, in one pass and without a store."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ctr_dask.common.atomic import replacing
from ctr_dask.families.registry import family_named
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.logs.schema import Task
from ctr_dask.profiling.profiler import Profiler, collisions
from ctr_dask.report.profile import render_profile
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.logs import check_writes, open_with, summarise_log
from ctr_dask.workflow.retyping import with_late_codes

HEAD_ROWS = 10_000
USUAL_BITS = (18, 20, 22, 24, 26)


def profile(
    data: Any, out: str | os.PathLike[str] | None = None, config: Config = None, **options: Any
) -> dict[str, Any]:
    """Describe a log, with or without labels: its rows, click rate and columns.

    Parameters
    ----------
    out
        A file for the profile as an HTML page.
    data, config, **options
        As for `run`. ``model="linear"`` or ``"multinomial"`` reads the label as those models do.

    Returns
    -------
    dict
        `rows`, `classes`, `click_rate`, the `columns` by name, those `unused`, and the hash
        `collisions` to expect. Each `approximate` lists the figures beside it that are estimates.
        Rows count alike, whatever their weight; for rows of counts, impressions do.
    """
    settings = load_settings(config, options)
    task = family_named(settings.model.name).task
    return with_late_codes(data, settings, task, partial(_profile, data, out, task))


def _profile(
    data: Any, out: str | os.PathLike[str] | None, task: Task, settings: Settings
) -> dict[str, Any]:
    log = open_with(data, settings, task, need_label=None)
    if out is not None:
        check_writes([log], settings, [Path(out)])
    schema = replace(log.schema, columns=log.columns)
    n_rows = log.estimated_rows
    profiler = Profiler.plan(schema, log.head(HEAD_ROWS), n_rows, hash_tokens, settings.seed)
    profiler = replace(profiler, heaviest=max(log.counts.sizes)) if log.counts else profiler
    summary, skipped = summarise_log(log, settings, "profile", profiler.summarise)
    found = profiler.describe(summary)
    unused = {c.name: c.role for c in log.schema.columns if c.role in ("id", "ignored")}
    hashed = _collisions(found["columns"], settings.features.bits)
    result = {
        "data": Path(log.name).name,
        **found,
        "unused": unused,
        "collisions": hashed,
        **skipped,
    }
    if out is not None:
        with replacing(out) as draft:
            draft.write_text(render_profile(result), encoding="utf-8")
    return result


def _collisions(columns: dict[str, Any], bits: int) -> dict[str, Any]:
    categories = [column for column in columns.values() if column["role"] == "category"]
    # An empty cell is a token too.
    tokens = sum(column["distinct"] + bool(column["missing"]) for column in categories)
    return {
        "tokens": tokens,
        **collisions(tokens, bits),
        "by_bits": [collisions(tokens, each) for each in sorted({*USUAL_BITS, bits})],
        "approximate": ["tokens"] * any(column["approximate"] for column in categories)
        + ["colliding_tokens", "colliding_share"],
    }
