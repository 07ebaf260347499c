"""Having the pilot settle a log's roles before the log is encoded for training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ctr_dask.common.choice import Choice
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.source import SAMPLE_ROWS, digest
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.roles.sample import TextEncoding
from ctr_dask.features.roles.settling import Doubts, Guess, settle_roles
from ctr_dask.logs.cells import to_numbers
from ctr_dask.logs.log import Log
from ctr_dask.logs.roles import is_row_id
from ctr_dask.logs.schema import Column
from ctr_dask.logs.source import SAMPLE_ROWS as FIRST_ROWS
from ctr_dask.settings import Settings

SAMPLE_CELLS = 3_000_000


def doubted_columns(log: Log, encoding: Encoding, settings: Settings) -> list[Column]:
    """The columns whose guessed roles later rows could overturn."""
    if settings.features.recipe == "course":
        return []
    return [
        column
        for column in map(log.schema.__getitem__, log.guessed)
        if column.role in ("number", "category")
        or (column.role == "id" and not is_row_id(column.name))
        if not column.flag and column.name != encoding.moment
    ]


def choose_roles(
    log: Log,
    doubted: list[Column],
    encoding: Encoding,
    settings: Settings,
    training_rows: Callable[[Log, Encoding], Dataset],
) -> list[Choice]:
    """Settings for the `doubted` columns, all of which `log` delivers.

    The log is read and split as `encoding` would have it, so the same rows are skipped, and the
    same rows are held out.
    """
    first = log.head(FIRST_ROWS)
    numbers = partial(to_numbers, decimal=log.reading.decimal, thousands=log.reading.thousands)
    guesses = [Guess.of(c, first[c.name], numbers, c.name in log.declared) for c in doubted]
    kept = {
        c.name: c if c.role == "number" else Column(c.name, "category", many=True) for c in doubted
    }
    read = replace(log.reading.schema, columns=tuple(kept.get(c.name, c) for c in log.columns))
    columns = tuple(c for c in read.columns if c.name in kept or c.role in ("label", "weight"))
    texts = TextEncoding(replace(log.schema, columns=columns), True, encoding.keys, encoding.moment)
    pieces = [replace(p, fingerprint=p.fingerprint and digest(p.fingerprint)) for p in log.pieces]
    train = training_rows(
        replace(log, pieces=pieces, reading=replace(log.reading, schema=read)), texts
    )
    parsed = bool(log.reading.thousands or train.encoded.n_skipped)
    limits = train.expected_rows, settings.split.by == "time", parsed
    crosses = () if isinstance(settings.features.crosses, str) else settings.features.crosses
    crossed = {name.strip().casefold() for cross in crosses for name in cross.split(":")}
    doubts = Doubts(
        guesses,
        texts,
        numbers,
        settings.columns,
        *limits,
        crossed,
        {*encoding.keys, encoding.group},
    )
    rows = min(SAMPLE_ROWS, SAMPLE_CELLS // len(doubted))
    return train.on_sample("pilot", settle_roles, doubts, rows=rows)
