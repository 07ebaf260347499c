"""Reading many tiny pieces as one, since a task costs as much as thousands of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import BadRow, Batch, Piece

FEWEST_PIECES = 32


@dataclass(frozen=True, kw_only=True)
class Bundle(Piece):
    """Consecutive pieces, whose rows make one batch."""

    members: tuple[Piece, ...]

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        batches, skipped, done = list[Batch](), list[BadRow](), 0
        for member in self.members:
            own = list(member.batches(reading, raw))
            skipped += [row._replace(place=done + row.place) for b in own for row in b.skipped]
            done += sum(len(batch.table) + len(batch.skipped) for batch in own)
            batches += own
        if batches:
            table = pa.concat_tables(batch.table for batch in batches).combine_chunks()
            yield Batch(table, skipped, pa.concat_arrays([b.raw for b in batches]) if raw else None)

    def count(self, most: int, reading: Reading) -> int:
        return sum(member.limit or member.count(most, reading) for member in self.members)


def bundle(pieces: Sequence[Piece], size: int) -> list[Piece]:
    """`pieces`, with neighbours joined while they hold at most `size` bytes together."""
    if len(pieces) < FEWEST_PIECES:
        return list(pieces)
    runs: list[list[Piece]] = []
    room = -1
    for piece in pieces:
        if piece.streamed or piece.size > room:
            runs.append([])
            room = -1 if piece.streamed else size
        runs[-1].append(piece)
        room -= piece.size
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _joined(run: list[Piece]) -> Bundle:
    size, rows = sum(piece.size for piece in run), sum(piece.estimated_rows for piece in run)
    return Bundle(members=tuple(run), size=size, estimated_rows=rows)
