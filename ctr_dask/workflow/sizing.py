"""Fitting a job's models into memory, or refusing the job before its log is read."""

from ctr_dask.common.choice import Choice
from ctr_dask.errors import InputError
from ctr_dask.selection.search import Candidates
from ctr_dask.settings import Settings
from ctr_dask.settings.cluster import USUAL_MEMORY
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.memory import Extent, require_memory

FEWEST_BITS = 10


def sized(
    settings: Settings, candidates: Candidates, extent: Extent, continued: bool
) -> tuple[Settings, list[Choice]]:
    """The settings, with fewer `features.bits` if the default's are too many for the classes."""
    for family in (each.family for each in candidates):
        if extent.n_fields > family.most_fields:
            raise InputError(
                f"{family.name} takes time with the square of the feature columns, so it is "
                f"limited to {family.most_fields} of them, and there are {extent.n_fields:,}. "
                "Choose another --model, such as fm, or leave columns out with columns.ignore."
            )

    def needed(bits: int) -> int:
        at = extent.with_bits(bits)
        sizes = [each.family.most_bytes(each.params, at, settings) for each in candidates]
        # A grid's models train side by side. A search trains only as many at once as fit.
        return at.job_bytes(sum(sizes) if settings.train.grid else max(sizes))

    def most_bits(memory: int) -> int | None:
        fewer = range(extent.bits, min(FEWEST_BITS, extent.bits) - 1, -1)
        return next((bits for bits in fewer if needed(bits) <= memory), None)

    bits = extent.bits
    if extent.outputs > 1 and not continued and "bits" not in settings.features.model_fields_set:
        # By the usual memory, since nothing in [cluster] may change a model.
        bits = most_bits(USUAL_MEMORY) or FEWEST_BITS
        settings = load_settings(settings, {"features.bits": bits})
    largest = max(candidates, key=lambda c: c.family.most_bytes(c.params, extent, settings))
    family, fitting = largest.family, most_bits(settings.cluster.memory)
    remedy = f"Lower features.bits to {fitting}" if fitting else family.to_shrink
    if settings.train.grid:
        remedy += ", or try fewer values in train.grid"
    classes = f" for {extent.outputs:,} classes" if extent.outputs > 1 else ""
    what = f"Training {family.name}{classes} with {bits} bits"
    require_memory(settings, needed(bits), what, None if continued else remedy)
    reason = "More would not fit in memory with so many classes."
    return settings, [Choice("features.bits", bits, reason)] * (bits < extent.bits)
