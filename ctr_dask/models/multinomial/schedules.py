"""The seven learning-rate schedules of the online multinomial model."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.models.validation import check_range, check_switch


class Rule(IntEnum):
    """How a weight's step follows from the row's rate and from its own past gradients."""

    PLAIN = 0
    ADAGRAD = 1
    RMSPROP = 2
    ADADELTA = 3

    @property
    def accumulators(self) -> int:
        return (0, 1, 1, 2)[self]


_DECAY = ("init_learning_rate", "decay", "drop_rate")
_PIECES = ("step_boundaries", "constant_values")
_SWITCHES = ("stair_case", "cycle")
# Each schedule's rule, and which of the parameters above it takes.
_SCHEDULES = {
    "Inverse_time_decay": (Rule.PLAIN, (*_DECAY, "stair_case")),
    "Exponential_decay": (Rule.PLAIN, (*_DECAY, "stair_case")),
    "Polynomial_decay": (Rule.PLAIN, (*_DECAY, "cycle")),
    "Piecewise_constant_decay": (Rule.PLAIN, _PIECES),
    "AdaGrad": (Rule.ADAGRAD, ()),
    "AdaDelta": (Rule.ADADELTA, ()),
    "RMSProp": (Rule.RMSPROP, ()),
}


@dataclass
class RateSchedule:
    """The learning-rate parameters of `OnlineMultiLogisticRegression`, checked."""

    learning_rate_type: str
    init_learning_rate: Any
    decay: Any
    drop_rate: Any
    step_boundaries: Any
    constant_values: Any
    stair_case: bool
    cycle: bool
    general_learning_rate: float
    window_size: float
    epsilon: float

    def __post_init__(self) -> None:
        spellings = {name.lower(): name for name in _SCHEDULES}
        given = self.learning_rate_type
        if str(given).lower() not in spellings:
            raise InputError(
                f"learning_rate_type is {given!r}. Use one of {', '.join(_SCHEDULES)}."
            )
        self.learning_rate_type = name = spellings[given.lower()]
        self.rule, takes = _SCHEDULES[name]
        self._check_presence(takes)
        check_range("general_learning_rate", self.general_learning_rate, 0)
        check_range("window_size", self.window_size, 0, 1)
        check_range("epsilon", self.epsilon, 0)
        if "decay" in takes:
            check_range("init_learning_rate", self.init_learning_rate, 0)
            check_range("decay", self.decay, 1 if name == "Exponential_decay" else 0)
            check_range("drop_rate", self.drop_rate, 0, whole=True)
            if self.epsilon > self.init_learning_rate:
                raise InputError(
                    f"epsilon ({self.epsilon}) is the lowest rate of {name}, but lies above "
                    f"init_learning_rate ({self.init_learning_rate}). Lower epsilon."
                )
        if takes == _PIECES:
            self._check_pieces()

    def _check_presence(self, takes: tuple[str, ...]) -> None:
        name = self.learning_rate_type
        for switch in _SWITCHES:
            check_switch(switch, getattr(self, switch))
        given = [key for key in _DECAY + _PIECES if getattr(self, key) is not None]
        given += [key for key in _SWITCHES if getattr(self, key)]
        if missing := [key for key in takes if key not in (*given, *_SWITCHES)]:
            raise InputError(f"learning_rate_type {name} lacks settings. Set {', '.join(missing)}.")
        if unused := [key for key in given if key not in takes]:
            raise InputError(
                f"learning_rate_type {name} does not use {', '.join(unused)}. "
                "Leave that out, or choose another learning_rate_type."
            )

    def _check_pieces(self) -> None:
        boundaries, values = self.step_boundaries, self.constant_values
        if np.ndim(boundaries) != 1 or np.shape(values) != (len(boundaries) + 1,):
            raise InputError(
                f"step_boundaries is {boundaries!r} and constant_values is {values!r}. "
                "Give two lists, with one more value than boundaries."
            )
        for boundary in boundaries:
            check_range("An entry of step_boundaries", boundary, 0, closed=True, whole=True)
        for value in values:
            check_range("An entry of constant_values", value, 0)
        if (np.diff(boundaries) <= 0).any():
            raise InputError(f"step_boundaries is {boundaries!r}. List them in rising order.")

    def rates(self, first: int, count: int) -> np.ndarray:
        """The rates of `count` steps from step `first`, before the rule adapts them."""
        if self.rule != Rule.PLAIN:
            return np.full(count, float(self.general_learning_rate))
        t = np.arange(first, first + count, dtype=np.float64)
        if self.learning_rate_type == "Piecewise_constant_decay":
            return np.asarray(self.constant_values, float)[np.searchsorted(self.step_boundaries, t)]
        start, floor, periods = self.init_learning_rate, self.epsilon, t / self.drop_rate
        if self.learning_rate_type == "Polynomial_decay":
            spans = np.maximum(1, np.ceil(periods)) if self.cycle else 1
            return floor + (start - floor) * (1 - np.minimum(periods / spans, 1)) ** self.decay
        if self.stair_case:
            periods = np.floor(periods)
        if self.learning_rate_type == "Inverse_time_decay":
            return np.maximum(floor, start / (1 + self.decay * periods))
        return np.maximum(floor, start * self.decay**-periods)
