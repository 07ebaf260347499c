"""Settling the roles that a log's first rows only suggested, as ordinary [columns] settings."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.common.choice import Choice
from ctr_dask.errors import InputError
from ctr_dask.features.roles import patterns
from ctr_dask.features.roles.evidence import Integers, Labels
from ctr_dask.features.roles.sample import TextEncoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs import cells
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.roles import WRITTEN_AS_CODE, guess_role, zero_of
from ctr_dask.logs.samples import any_match, filled
from ctr_dask.logs.schema import Column
from ctr_dask.logs.times import choose_time_format
from ctr_dask.settings.input import ColumnSettings

ToNumbers = Callable[[Cells], Cells]

SETTINGS = {"number": "numbers", "category": "categories", "id": "ids", "time": "times"}
MOST_FRACTIONS = 100  # More in a column of text are prices or the like, whatever its type.
ROWS_GUESSED = 10_000
REPEATED = 0.05  # Of the whole log's cells, if a column is more than an id.
MOST_PARTNERS, MOST_PAIRS = 32, 1500  # Crosses to try: for one column of integers, and in all.
MUCH_LARGER, TELLING_HITS = 2, 30  # Than the sample; and for each value, to show its effect.
AS_IT_SEEMED = "As the first rows suggested."


@dataclass(frozen=True)
class Guess:
    """A `column` as the first rows had it.

    Attributes
    ----------
    empty, wordy
        Whether those rows held nothing, and whether they held more than plain numbers.
    declared
        Whether its type is one for categories.
    """

    column: Column
    empty: bool
    wordy: bool
    declared: bool

    @classmethod
    def of(cls, column: Column, first: Cells, to_numbers: ToNumbers, declared: bool) -> "Guess":
        if column.role == "number":
            return cls(column, False, False, declared)
        values = filled(first)
        return cls(column, not len(values), _whole_numbers(values, to_numbers) is None, declared)


@dataclass(frozen=True)
class Doubts:
    """The `guesses` to settle, in a log that has about `train_rows` training rows.

    Attributes
    ----------
    timed
        The split rests on the times that were found, so no more may be added.
    parsed
        Numbers must go on being read as such: they have marks, or bad ones were skipped.
    crossed
        What the user named in crosses, which must remain fields.
    single
        Columns that rows are split or grouped by, which cannot be lists.
    """

    guesses: list[Guess]
    encoding: TextEncoding
    to_numbers: ToNumbers
    settings: ColumnSettings
    train_rows: float
    timed: bool
    parsed: bool
    crossed: set[str]
    single: set[str | None]


def settle_roles(sample: Rows, doubts: Doubts) -> list[Choice]:
    """A role for every guess, from a shuffled sample of training rows."""
    evidence, choices = _Evidence(sample, doubts), list[Choice]()
    confirmed = defaultdict(list)
    for guess in doubts.guesses:
        found = list(evidence.choices(guess)) if len(sample) else []
        choices += found
        if all(choice.setting == "columns.missing" for choice in found):
            confirmed[SETTINGS[guess.column.role]].append(guess.column.name)
    return choices + [Choice(f"columns.{s}", names, AS_IT_SEEMED) for s, names in confirmed.items()]


class _Evidence:
    def __init__(self, rows: Rows, doubts: Doubts) -> None:
        self.rows, self.doubts, self.table = rows, doubts, doubts.encoding.table(rows)
        self.regression = doubts.encoding.schema.task == "regression"

    @cached_property
    def labels(self) -> Labels:
        return Labels.of(self.rows["label"], self.rows.get("weight"))

    @cached_property
    def ranks(self) -> dict[str, np.ndarray]:
        """Each varying column's values, numbered. The columns with the fewest come first."""
        found = {
            name: self.table[name].combine_chunks().dictionary_encode("encode").indices.to_numpy()
            for name in self.table.column_names
        }
        sizes = {name: int(ranks.max()) + 1 for name, ranks in found.items()}
        return {
            name: found[name] for name in sorted(found, key=sizes.__getitem__) if sizes[name] > 1
        }

    def choices(self, guess: Guess) -> Iterator[Choice]:
        """What the first rows got wrong about a column, if anything."""
        name, role, to_numbers = guess.column.name, guess.column.role, self.doubts.to_numbers
        if role == "number":
            yield from self._of_numbers(guess, self.table[name].to_numpy())
            return
        text = self.table[name]
        if not len(values := filled(text)):
            return
        if not guess.wordy and (whole := _whole_numbers(text, to_numbers)) is not None:
            if role == "id" and (self._rises(whole) or not self._repeats(values)):
                return
            if role == "id" or not guess.empty:
                found = [] if guess.declared else list(self._of_numbers(guess, whole))
                yield from found or [self._no_id(name, values)] * (role == "id")
                return
        if guess.empty and (late := list(self._of_late(guess, values))):
            yield from late
        elif patterns.are_urls(values):
            yield Choice("columns.urls", [name], "URLs, read as their host and first path segment.")
            if (repeated := patterns.repeated_share(values)) > 0.5:
                yield _role("category", name, f"{repeated:.0%} of the URLs recur as they stand.")
            elif name.casefold() in self.doubts.crossed:
                yield _role("category", name, "features.crosses names it.")
        elif name not in self.doubts.single and (found_list := patterns.find_separator(values)):
            reason = f"Lists of about {found_list[1]:.0f} tokens, which recur in other lists."
            yield Choice("columns.multi_valued", {name: found_list[0]}, reason)
        elif role == "id" and self._repeats(values):
            yield self._no_id(name, values)

    def _no_id(self, name: str, values: Cells) -> Choice:
        repeated = patterns.repeated_share(values)
        return _role(
            "category", name, f"No id: it starts unique, but {repeated:.0%} of cells recur."
        )

    def _repeats(self, values: Cells) -> bool:
        # The smaller the sample's share, the less often both of two equal cells are in it.
        seen = min(len(self.rows) / self.doubts.train_rows, 1)
        return patterns.repeated_share(values) > max(REPEATED * seen, 20 / len(values))

    def _rises(self, numbers: np.ndarray, strictly: bool = True) -> bool:
        """Whether `numbers` go up with the rows, though they may start again in each file."""
        steps = np.diff(numbers[np.argsort(self.rows.positions)])
        return bool(np.mean(steps > 0 if strictly else steps >= 0) > 0.99)

    def _of_late(self, guess: Guess, values: Cells) -> Iterator[Choice]:
        """For a column that starts empty: the role that the first rows would have given it."""
        name, to_numbers, settings = guess.column.name, self.doubts.to_numbers, self.doubts.settings
        some, reason = values[:ROWS_GUESSED], "It starts empty, and later holds"
        try:
            role = guess_role(name, some, 1, False, settings, to_numbers, "The log")
            written = role == "time" and choose_time_format(name, some, settings, "", sure=True)
        except InputError as error:
            yield _role("category", name, f"{reason} cells that are unclear. {error}")
            return
        if role == "number":
            late = Guess(Column(name, "number"), True, False, guess.declared)
            found = list(self._of_numbers(late, to_numbers(self.table[name]).to_numpy()))
            if all(choice.setting == "columns.missing" for choice in found):
                yield _role("number", name, f"{reason} numbers.")
            yield from found
        elif written == (settings.time_format or "iso") and not self.doubts.timed:
            yield _role("time", name, f"{reason} times.")

    def _of_numbers(self, guess: Guess, numbers: np.ndarray) -> Iterator[Choice]:
        """`numbers` are NaN where missing."""
        name, is_number = guess.column.name, guess.column.role == "number"
        known = numbers[~np.isnan(numbers)]
        whole = len(known) > 0 and not np.any(known % 1) and np.abs(known).max() < 2**53
        if guess.declared and (whole or len(np.unique(known)) <= MOST_FRACTIONS):
            yield _role("category", name, "Its type says that these are categories.")
            return
        sentinels = patterns.find_sentinels(known, nines_only=self.regression)
        missing = np.isin(numbers, sentinels)
        roles = self._of_integers(guess, np.where(missing, np.nan, numbers)) if whole else []
        yield from roles
        if sentinels and (roles[0].setting == "columns.numbers" if roles else is_number):
            reason = f"In {missing.mean():.1%} of rows, and far from every other value."
            yield Choice("columns.missing", {name: sentinels}, reason)

    def _of_integers(self, guess: Guess, numbers: np.ndarray) -> list[Choice]:
        """Nothing, unless another reading than the guessed one clearly predicts better."""
        name, is_number = guess.column.name, guess.column.role == "number"
        # People read a regression's coefficients, and say themselves which columns get dummies.
        if self.regression:
            return []
        zero = zero_of(pa.chunked_array([pa.array(numbers, from_pandas=True)]))
        integers = Integers.of(numbers - zero)
        if is_number and not integers.blurred:
            return []
        if not self.labels.enough:
            return self._in_doubt(name, numbers, integers) if is_number else []
        code, quantity = integers.gains(self.labels)
        as_code = f"As a code it lowers the log loss of the quantity alone by {code.share:.1%}."
        as_number = (
            f"As a quantity it lowers the log loss of the code alone by {quantity.share:.1%}."
        )
        number, category = _role("number", name, as_number), _role("category", name, as_code)
        if code.clear and quantity.clear:
            return [number, category]
        if code.clear and is_number:
            if self._rises(numbers, strictly=False):
                reason = "It rises through the log, so later rows will hold new values."
                return [_role("number", name, reason), category]
            # Ids in float32 are refused from 2^24, and these may be so stored.
            large = np.extract(np.abs(numbers) >= 2**24, numbers)
            if self.doubts.parsed or (len(large) and np.all(large == large.astype(np.float32))):
                return [_role("number", name, AS_IT_SEEMED), category]
            return [category]
        if quantity.clear and not is_number:
            return [number]
        partners = min(MOST_PARTNERS, MOST_PAIRS // self.table.num_columns)
        others = [ranks for other, ranks in self.ranks.items() if other != name][:partners]
        if is_number and (crossed := integers.gain_in_a_cross(others, self.labels)).clear:
            reason = f"In a cross, its values beat its buckets by {crossed.share:.1%} of log loss."
            return [_role("number", name, AS_IT_SEEMED), _role("category", name, reason)]
        return self._in_doubt(name, numbers, integers) if is_number else []

    def _in_doubt(self, name: str, numbers: np.ndarray, integers: Integers) -> list[Choice]:
        """Both readings, if the log could teach a code that its sample is too small to show.

        A needless code costs a little time, where a lost one can cost all that the column says.
        """
        larger = self.doubts.train_rows > MUCH_LARGER * len(self.rows)
        if not larger or integers.usual_hits(self.labels) >= TELLING_HITS:
            return []
        values = pa.chunked_array([pa.array(numbers[~np.isnan(numbers)])])
        if not self._repeats(values) or self._rises(numbers, strictly=False):
            return []
        reason = "The sample has too few clicks for each value to rule out a code."
        return [_role("number", name, AS_IT_SEEMED), _role("category", name, reason)]


def _role(role: str, name: str, reason: str) -> Choice:
    return Choice(f"columns.{SETTINGS[role]}", [name], reason)


def _whole_numbers(text: Cells, to_numbers: ToNumbers) -> np.ndarray | None:
    """The cells as floats, NaN where missing, if all are integers that nothing marks as codes."""
    distinct = filled(pa.chunked_array([pc.unique(text)]))
    for values in distinct[:100], distinct:
        numbers = to_numbers(values).to_numpy()
        if np.any(numbers % 1 != 0) or any_match(values, WRITTEN_AS_CODE):
            return None
    return to_numbers(cells.unless_empty(text)).to_numpy()
