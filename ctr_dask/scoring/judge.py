"""From predictions to metrics, for each kind of label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctr_dask.features.rows import Rows
from ctr_dask.logs.schema import Schema
from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.groups import GroupSummary
from ctr_dask.metrics.multiclass import MulticlassSummary
from ctr_dask.metrics.regression import RegressionSummary
from ctr_dask.metrics.results import Details, Metrics, bearable
from ctr_dask.metrics.spend import best_threshold, spend_result
from ctr_dask.scoring.values import token_names
from ctr_dask.settings import EvaluateSettings

Facts = dict[str, np.ndarray]
RARE_CLICKS = 0.1  # Below this rate, few rows reach the usual thresholds.


@dataclass(frozen=True)
class Judge:
    """Summarises predictions, and reads results off the merged summaries.

    Attributes
    ----------
    prior
        What the training labels alone predict: the share of each class, or the mean target.
    logged_nonclicks
        The share of non-clicks that the log kept. Each one then stands for several.
    """

    schema: Schema
    settings: EvaluateSettings
    prior: Sequence[float]
    logged_nonclicks: float = 1.0

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Those of the settings, and if the user named none, one near a rare click's rate."""
        named = "thresholds" in self.settings.model_fields_set
        if named or not 0 < self.prior[-1] < RARE_CLICKS:
            return self.settings.thresholds
        return *self.settings.thresholds, float(f"{self.prior[-1]:.1g}")

    def facts(self, rows: Rows, index: np.ndarray | slice) -> Facts:
        """What judging needs of the rows at `index`: `label`, and perhaps `weight` and `group`."""
        names = (name for name in ("label", "weight", "group") if rows.get(name) is not None)
        facts = {name: rows[name][index] for name in names}
        if self.logged_nonclicks < 1:
            stands_for = np.where(facts["label"], 1, 1 / self.logged_nonclicks)
            facts["weight"] = facts.get("weight", 1) * stands_for
        return facts

    def summary(self, facts: Facts, predictions: np.ndarray) -> Any:
        judged = facts["label"], predictions, facts.get("weight")
        if self.schema.task == "binary":
            return BinarySummary.of(*judged, self.thresholds)
        if self.schema.task == "multiclass":
            return MulticlassSummary.of(*judged)
        return RegressionSummary.of(*judged, self.prior[0])

    def summaries(self, facts: Facts, predictions: np.ndarray) -> dict[str, Any]:
        """The summary of `all` rows, and if they have groups, one `by` group."""
        found = {"all": self.summary(facts, predictions)}
        if "group" in facts:
            judged = facts["label"], predictions, facts.get("weight")
            found["by"] = GroupSummary.of(facts["group"], *judged)
        return found

    def result(self, summary: Any) -> Metrics:
        if self.schema.task == "multiclass":
            return summary.result(self.schema.classes)
        metrics = summary.result()
        for at in metrics.get("thresholds", ()):  # The first one's entries are the top level's.
            for entry, name in zip(at["per_class"], self.schema.classes, strict=True):
                entry["class"] = name
        return metrics

    def reported(self, summary: Any) -> Metrics:
        """The `result`, less the figures that these rows cannot bear."""
        return bearable(self.result(summary))

    def baselines(self, summary: Any) -> dict[str, Metrics]:
        if self.schema.task == "multiclass":
            found = summary.baselines(self.prior, self.schema.classes)
        else:
            found = summary.baselines(self.prior[-1])
        return {name: bearable(metrics) for name, metrics in found.items()}

    def best_threshold(self, summary: BinarySummary) -> float | None:
        """The most profitable threshold on these rows, if the settings name prices."""
        value, cost = self.settings.value_per_click, self.settings.cost_per_impression
        return (
            best_threshold(summary, value, cost, self.settings.budget) if value and cost else None
        )

    def also_at(self, threshold: float | None) -> "Judge":
        """A judge that counts exactly at `threshold` as well."""
        if threshold is None or threshold in self.thresholds:
            return self
        thresholds = {"thresholds": (*self.thresholds, threshold)}
        return replace(self, settings=self.settings.model_copy(update=thresholds))

    def details(
        self,
        summaries: Mapping[str, Any],
        threshold: float | None,
        group: str | None,
        group_values: list[str],
    ) -> Details:
        """What goes with a result: `baselines`, and where asked for, `by` and `spend`."""
        sections: Details = {"baselines": self.baselines(summaries["all"])}
        if group:
            names = token_names(group, group_values)
            sections["by"] = {"column": group, "groups": summaries["by"].result(names)}
        value, cost = self.settings.value_per_click, self.settings.cost_per_impression
        if value and cost and threshold is not None:
            budget = self.settings.budget
            sections["spend"] = spend_result(summaries["all"], threshold, value, cost, budget)
        return sections


def join_facts(parts: Iterable[Facts]) -> Facts:
    first, *rest = parts
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}
