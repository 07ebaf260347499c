"""The [input] and [columns] tables of the settings."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, FiniteFloat, TypeAdapter, field_validator

from ctr_dask.settings.section import Section

# glibc uses freed blocks again only below 32 MiB, and fresh memory is slow.
BLOCKSIZE = 30 * 2**20


def _text(value: Any) -> Any:
    """TOML reads `positive = 1` and `positive = true` as a number and a flag."""
    return str(value).lower() if isinstance(value, int | float) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _bytes(value: Any) -> Any:
    return int(TypeAdapter(ByteSize).validate_python(value)) if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]


class InputSettings(Section):
    """How the files are written. Whatever is left unset is worked out from the first rows."""

    rows: int | None = Field(default=None, gt=0, description="Read only this many first rows.")
    blocksize: Annotated[int, BeforeValidator(_bytes)] = Field(
        default=BLOCKSIZE, gt=0, description='Bytes in a partition, such as "32MiB".'
    )
    format: Literal["text", "jsonl", "vw", "libsvm", "libffm"] | None = Field(
        default=None, description='The format of files other than Parquet; "text" is delimited.'
    )
    keys: Texts = Field(
        default=(),
        description='Keys or namespaces that the first rows lack; "tags[]" if they are lists.',
    )
    separator: str | None = Field(
        default=None, description='The character between cells, or "tab".'
    )
    header: bool | None = Field(default=None, description="Whether a line names the columns.")
    skip_lines: int | None = Field(
        default=None, ge=0, description="Lines to skip at the top of each file."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    thousands: Literal[",", ".", " ", "'"] | None = Field(
        default=None, description="The mark between groups of three digits."
    )
    encoding: str = Field(default="utf-8", description="The encoding of text files.")
    quotes: bool = Field(
        default=True, description='Whether " encloses a cell. If false it is ordinary text.'
    )
    multiline: bool | None = Field(
        default=None,
        description="Whether quoted cells hold line ends, so that a file is read from its start.",
    )
    short_rows: Literal["pad", "bad"] | None = Field(
        default=None,
        description='"pad" if empty cells were stripped from the ends of rows, "bad" if not.',
    )
    bad_rows: Literal["stop", "skip"] = Field(
        default="stop", description="Stop at a malformed row, or skip it and count it."
    )
    shifted: Literal["stop", "allow"] = Field(
        default="stop", description="What to do with a log that is unlike a model's training rows."
    )
    copies: Literal["stop", "allow"] = Field(
        default="stop", description="What to do if held-out rows are copies of training rows."
    )
    storage_options: dict[str, Any] = Field(
        default_factory=dict,
        exclude=True,
        repr=False,
        description="Options for fsspec, such as an endpoint and keys. Never saved or shown.",
    )

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError('expected one ASCII character, such as ";", or "tab"')
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError('expected an encoding such as "utf-8" or "cp1252"') from None
        return codecs.lookup(value).name.removesuffix("-sig")


class ColumnSettings(Section):
    """What the columns mean. Names match in any letter case."""

    names: Texts = Field(default=(), description="Names for all columns, in the file's order.")
    label: Text | None = Field(default=None, description="The column to predict.")
    positive: Text | None = Field(default=None, description="The label value that is a click.")
    classes: Texts = Field(default=(), description="Every label value; if two, the click last.")
    numbers: Texts = Field(default=(), description="Columns of quantities.")
    categories: Texts = Field(
        default=(),
        description="Columns of tokens or codes. One that is in `numbers` or `urls` too is both.",
    )
    urls: Texts = Field(
        default=(), description="Columns of URLs, which give their host and first path segment."
    )
    times: Texts = Field(default=(), description="Columns of dates or timestamps.")
    ids: Texts = Field(default=(), description="Columns that are copied into predictions.")
    ignore: Texts = Field(default=(), description="Columns that are not used.")
    keep: Texts = Field(
        default=(), description="Columns that stay features even if they give the label away."
    )
    weight: Text | None = Field(default=None, description="The column of row weights.")
    trials: Text | None = Field(
        default=None, description="For rows of counts: the impressions that had the label's clicks."
    )
    time_format: str | None = Field(
        default=None,
        description='How times are written: a pattern such as "%d/%m/%Y %H:%M", "iso", '
        '"epoch_s", "epoch_ms", "epoch_us" or "epoch_ns".',
    )
    multi_valued: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        default_factory=dict,
        description='Categories with several values a cell, and their separator: {tags = "|"}.',
    )
    missing: dict[str, Annotated[tuple[FiniteFloat, ...], BeforeValidator(_listed)]] = Field(
        default_factory=dict, description="Numbers that stand for no value: {age = [-999]}."
    )
    others: Literal["guess", "ignore"] = Field(
        default="guess", description="What to do with columns that no setting names."
    )
