"""The pilot's one task: from a sample of the training rows to its choices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ctr_dask.common.choice import Choice
from ctr_dask.common.threads import one_blas_thread
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rows import Rows
from ctr_dask.features.statistics import draft_featurizer
from ctr_dask.selection.pilot.crosses import Crosses, promising
from ctr_dask.selection.pilot.rehearsal import Difference, Outcome, Rehearsal, Sample
from ctr_dask.selection.pilot.steps import Step, climb
from ctr_dask.settings import Settings
from ctr_dask.training.epochs import default_epochs, is_small
from ctr_dask.training.family import Params, Streaming

FEWEST_OF_A_CLASS = 20  # With fewer, no rehearsal can tell one model from another.
# Each cross is one more value in every row, which on a large log soon costs more than the pilot.
MOST_CROSSES, MOST_ON_LARGE_LOGS, CROSSED_VALUES = 48, 12, 200_000_000
# So small a sample asks for long steps to learn what the whole log teaches by repetition.
SMALL_SHARE = 0.25
CROSSES = "features.crosses"


@dataclass(frozen=True)
class Question:
    """A model with some `params`. Of its `open` steps, those `wanted` are to become settings."""

    family: Streaming
    params: Params
    open: tuple[str, ...]
    wanted: tuple[str, ...]


@dataclass(frozen=True)
class Pilot:
    """What there is to choose. If `crossing`, the first question's model decides the crosses.

    Attributes
    ----------
    share
        That of the training rows which are in the sample.
    validated
        Whether the job has validation rows to stop by.
    """

    questions: Sequence[Question]
    crossing: bool
    settings: Settings
    encoding: Encoding
    n_classes: int
    share: float
    validated: bool

    def choices(self, rows: Rows) -> list[Choice]:
        with one_blas_thread():  # Or sums would round differently on each machine.
            return _Search(self, rows).choices()


class _Search:
    def __init__(self, pilot: Pilot, rows: Rows) -> None:
        settings, self.pilot, self.n_rows = pilot.settings, pilot, len(rows) / pilot.share
        epochs = settings.train.epochs or (default_epochs(self.n_rows) if pilot.validated else 1)
        self.featurizer = draft_featurizer(rows, pilot.encoding, settings.features)
        self.sample = Sample.of(rows, self.featurizer.width, settings, pilot.n_classes, epochs)
        self.telling = self.sample.fewest_of_the_rarer() >= FEWEST_OF_A_CLASS
        self.width = self.featurizer.width

    def choices(self) -> list[Choice]:
        found: list[Choice] = []
        for number, question in enumerate(self.pilot.questions):
            family = question.family
            usual = family.usual_steps(self.featurizer.full_values, is_small(self.n_rows))
            rates = {name: usual[name] for name in question.open}
            steps: dict[str, Step] = {}
            if self.pilot.crossing and not number:
                crosses, steps = self._crosses(question, rates) if self.telling else (None, {})
                found.append(self._crosses_choice(crosses))
            elif self.telling:
                steps = self._climb(self._rehearsal(family.stand_in), question, rates)
            rates |= {name: step.rate for name, step in steps.items()}
            if self.telling and (own := [name for name in question.wanted if name not in steps]):
                steps |= self._climb(self._rehearsal(family), question, rates, own)
            found += [self._step_choice(family, n, usual[n], steps.get(n)) for n in question.wanted]
        return found

    def _rehearsal(self, family: Streaming, crossed: list[Featurizer] | None = None) -> Rehearsal:
        sample = (
            self.sample if family is family.stand_in else self.sample.fewer_folds(self.width**2)
        )
        return Rehearsal(sample, crossed or [self.featurizer] * len(sample.held_out), family)

    def _climb(
        self,
        rehearsal: Rehearsal,
        question: Question,
        rates: dict[str, float],
        names: Sequence[str] = (),
        outcome: Outcome | None = None,
    ) -> dict[str, Step]:
        """One step after another: by default, all that are open in the rehearsed family."""
        params, steps = _params(rehearsal.family, question, rates), {}
        for name in names or [name for name in rates if name in rehearsal.family.steps]:
            start = Step(rates[name], outcome or rehearsal.outcome(params))
            steps[name] = climb(partial(_at_rate, rehearsal, params, name), start)
            params[name], outcome = steps[name].rate, steps[name].outcome
        return steps

    def _crosses(
        self, question: Question, usual: dict[str, float]
    ) -> tuple[Crosses, dict[str, Step]]:
        """The crosses, and the steps of the linear model that has them."""
        linear = question.family.stand_in
        rehearsal = self._rehearsal(linear)
        steps = self._climb(rehearsal, question, usual)
        params = _params(linear, question, usual | {name: s.rate for name, s in steps.items()})
        without = [*steps.values()][-1].outcome if steps else rehearsal.outcome(params)
        if without.diverged:
            return Crosses([], 0), steps
        margins = rehearsal.margins(params)
        del rehearsal  # One matrix at a time.
        most = min(max(int(CROSSED_VALUES // self.n_rows), MOST_ON_LARGE_LOGS), MOST_CROSSES)
        crosses = promising(self.sample, self.featurizer, margins, most).confirmed(
            self.featurizer, without, lambda each: self._rehearsal(linear, each).outcome(params)
        )
        if not crosses.pairs:
            return crosses, steps
        self.featurizer = replace(self.featurizer, crosses=tuple(crosses.pairs))
        rates = usual | {name: step.rate for name, step in steps.items()}
        again = self._climb(self._rehearsal(linear), question, rates)
        return crosses, {n: step if step.gain else steps[n] for n, step in again.items()}

    def _crosses_choice(self, crosses: Crosses | None) -> Choice:
        if crosses is None:
            return Choice(CROSSES, [], "Too few clicks to tell whether any helps.")
        if not crosses.screened:
            return Choice(CROSSES, [], "There are no two single-valued columns to cross.")
        if crosses.gain is None:
            return Choice(CROSSES, [], f"Of {_pairs(crosses)}, none clearly helps.")
        fields = self.pilot.encoding.fields
        names = [f"{fields[first]}:{fields[second]}" for first, second in crosses.pairs]
        return Choice(CROSSES, names, f"The best of {_pairs(crosses)}: {_lower(crosses.gain)}.")

    def _step_choice(self, family: Streaming, name: str, usual: float, step: Step | None) -> Choice:
        setting = f"pilot.rates.{family.name}.{name}"
        if step and step.gain and step.rate > usual and self.pilot.share < SMALL_SHARE:
            reason = f"Half of {step.rate:g}, which suits the sample: more rows need shorter steps."
            return Choice(setting, step.rate / 2, reason)
        if step and step.gain:
            return Choice(setting, step.rate, f"Against {step.against:g}: {_lower(step.gain)}.")
        why = "no other is clearly better" if step else "the rows are too few to tell more"
        count = self.featurizer.full_values
        values = f"{count:,} value{'s' * (count != 1)}"
        return Choice(setting, usual, f"It suits {values} a row, and {why}.")


def _params(family: Streaming, question: Question, rates: Params) -> dict[str, float]:
    """The question's parameters, of which a stand-in takes only the steps that it shares."""
    params = {**question.params, **rates}
    return {k: v for k, v in params.items() if family is question.family or k in family.steps}


def _at_rate(rehearsal: Rehearsal, params: Params, name: str, rate: float) -> Outcome:
    return rehearsal.outcome({**params, name: rate})


def _pairs(crosses: Crosses) -> str:
    return f"{crosses.screened:,} pair{'s' * (crosses.screened != 1)}"


def _lower(gain: Difference) -> str:
    return f"{gain.share:.2%} less log loss on held-out rows"
