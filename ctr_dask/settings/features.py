"""The [features] table of a config."""

from typing import Literal

from pydantic import Field

from ctr_dask.settings.section import Section


class FeatureSettings(Section):
    """How cells become a model's columns."""

    recipe: Literal["default", "course"] = Field(
        default="default",
        description='"course" is standardised log counts and signed token hashes, and no more.',
    )
    bits: int = Field(default=22, ge=4, le=28, description="Tokens are hashed into 2^bits slots.")
    crosses: Literal["auto", "all"] | tuple[str, ...] = Field(
        default="auto",
        description='Two or three columns to cross, such as ["site:device", "site:ad:tags"]; '
        '"all" pairs of those with one value a cell; or "auto", the pairs that the pilot finds '
        "to help.",
    )
    min_count: int = Field(
        default=1,
        ge=1,
        description="Tokens in fewer training rows than this share their column's slot.",
    )
    factor_slots: int = Field(
        default=50_000,
        ge=0,
        description="In `fm` and `ffm`, at most this many of the most frequent slots have factor "
        "vectors of their own. The others share their column's.",
    )
