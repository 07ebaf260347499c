"""What a job will need of memory, worked out before it is taken."""

from dataclasses import dataclass, replace
from typing import Self

from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix_kernels import BUCKETS
from ctr_dask.settings import Settings

# Measured with two threads: the libraries, and the rows on their way through.
FIXED_BYTES = 700 * 10**6
CLASS_BYTES = 600_000  # The probabilities of the rows that are being scored.


@dataclass(frozen=True)
class Extent:
    """The sizes that decide how large a model can grow.

    Attributes
    ----------
    outputs
        The classes, or 1 if there are just two or none.
    """

    bits: int
    n_fields: int
    n_numbers: int
    outputs: int
    n_rows: int

    @classmethod
    def of(cls, encoding: Encoding, bits: int, n_rows: int) -> Self:
        schema, n_numbers = encoding.schema, len(encoding.numbers)
        outputs = len(schema.classes) if schema.task == "multiclass" else 1
        return cls(bits, len(encoding.fields), n_numbers, outputs, n_rows)

    def with_bits(self, bits: int) -> Self:
        return replace(self, bits=bits)

    @property
    def n_columns(self) -> int:
        return 2**self.bits + BUCKETS * self.n_numbers + 2 * self.n_fields

    def job_bytes(self, model_bytes: int) -> int:
        """A model is held in training, as a snapshot, as its best epoch, and in part to score."""
        statistics = 8 * self.n_columns
        return FIXED_BYTES + CLASS_BYTES * self.outputs + statistics + 7 * model_bytes // 2


def require_memory(settings: Settings, needed: int, what: str, remedy: str | None) -> None:
    if needed > (allowed := settings.cluster.memory):
        more = f"--set cluster.memory={-(-needed // 10**9)}GB if the machine has that much."
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {allowed / 1e9:g} GB are "
            f"allowed. {f'{remedy}, or use' if remedy else 'Use'} {more}"
        )
