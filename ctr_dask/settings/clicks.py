"""The [clicks] table of the settings."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer, field_validator

from ctr_dask.errors import scrub
from ctr_dask.settings.input import Text, Texts
from ctr_dask.settings.section import Section

UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(duration: str) -> float:
    """The length of a time such as "30m", "24h" or "7d".

    Examples
    --------
    >>> seconds_in("1.5h")
    5400.0
    """
    if not (parts := re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(UNITS)})", duration.strip())):
        raise ValueError('expected a number and a unit, such as "90s", "30m", "24h" or "7d"')
    return float(parts[1]) * UNITS[parts[2]]


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


class ClickSettings(Section):
    """Labels from a log of clicks, for a log of impressions that has none."""

    data: Any = Field(default=None, description="The log of clicks, in any form that a log takes.")
    on: Annotated[Texts, BeforeValidator(_names)] = Field(
        default=(),
        description='The columns that tie a click to its impression; "ours=theirs" if the log of '
        "clicks has another name for one.",
    )
    window: Text | None = Field(
        default=None, description='How soon a click must follow its impression, such as "24h".'
    )
    time: Text | None = Field(default=None, description="The column of the clicks' times.")
    impression_time: Text | None = Field(
        default=None, description="The column of the impressions' times."
    )
    mismatch: Literal["stop", "allow"] = Field(
        default="stop", description="What to do if the two logs do not seem to belong together."
    )

    @field_validator("data")
    @classmethod
    def _paths(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike | list | tuple):
            given = value if isinstance(value, list | tuple) else [value]
            if not all(isinstance(each, str | os.PathLike) for each in given):
                raise ValueError("expected paths, patterns or URLs, or one DataFrame")
            return tuple(map(os.fspath, given)) or None
        return value

    @field_serializer("data")
    def _shown(self, value: Any) -> list[str] | None:
        """A URL loses its password, and rows in memory are not saved."""
        return [scrub(path) for path in value] if isinstance(value, tuple) else None

    @field_validator("window")
    @classmethod
    def _duration(cls, value: str | None) -> str | None:
        if value is not None:
            seconds_in(value)
        return value
