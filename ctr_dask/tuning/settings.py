"""The [tune] table of a config."""

from ctr_dask.section import Section


class TuneSettings(Section):
    """How `tune` searches."""
