"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """One table of a config file: immutable, and strict about names it does not know.

    Give each field a `description`: the settings page of the manual is made from them.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
