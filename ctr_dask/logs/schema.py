"""What each column of a log means. A saved model carries this, so scoring never guesses."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

Role = Literal["label", "number", "category", "time", "id", "weight", "ignored"]
Task = Literal["binary", "multiclass", "regression"]


@dataclass(frozen=True)
class Column:
    """A column's name and role.

    The reader gives every role one Arrow type, whatever the file's format:

    ==========  ==========================================================================
    label       int8 0 or 1 (binary), int32 index into `Schema.classes`, or finite float64
    number      finite float64, null where missing
    category    string, "" where missing, never null; list<string> if `many`
    time        timestamp[s], null where missing
    weight      finite float64, at least 0, never null
    id/ignored  string
    ==========  ==========================================================================
    """

    name: str
    role: Role
    time_format: str | None = None
    many: bool = False
    value_separator: str | None = None
    flag: bool = False  # a category of true and false, which each tool spells in its own case
    zero: int = 0  # what a number is counted from, if its values lie close together far from 0
    missing: tuple[float, ...] = ()  # numbers that stand for no value
    coded: bool = False  # a number that is a token too
    url: bool = False  # a category whose host and first path segment are tokens
    whole: bool = True  # whether a URL is also a token as it stands
    verbatim: bool = False  # read as 0.1.0 did: 1005.0 is not 1005, and lists are pooled
    trials: bool = False  # a weight that counts the impressions in which the label counts clicks
    one_hot: bool = False  # a list of the tokens of many columns, which a format has pooled

    def __repr__(self) -> str:
        # This is part of a log's fingerprint, which a checkpoint of 0.1.0 must find unchanged.
        shown = list(vars(self).items())[: 7 if self.verbatim else None]
        return f"Column({', '.join(f'{name}={value!r}' for name, value in shown)})"


@dataclass(frozen=True)
class Schema:
    """The columns of a log, in the file's order. `classes` ends with the click if binary."""

    columns: tuple[Column, ...]
    task: Task = "binary"
    classes: tuple[str, ...] = ("0", "1")

    def named(self, *roles: Role) -> list[str]:
        """The names of the columns that have one of `roles`."""
        return [column.name for column in self.columns if column.role in roles]

    def __getitem__(self, name: str) -> Column:
        return {column.name: column for column in self.columns}[name]

    @property
    def label(self) -> str | None:
        return next(iter(self.named("label")), None)

    @property
    def weight(self) -> str | None:
        return next(iter(self.named("weight")), None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        columns = tuple(Column(**c | {"missing": tuple(c["missing"])}) for c in saved["columns"])
        return cls(columns, saved["task"], tuple(saved["classes"]))
