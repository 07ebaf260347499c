"""From settings to the candidates of a search."""

from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range

Space = dict[str, list[Any] | Range]

LINEAR_MODELS = ("sgd", "adagrad", "ftrl")
MOST_CANDIDATES = 1000
DIGITS = 4

# Ranges in multiples of the model's own default, so that a grid holds what `run` would train.
_NEAR = Range(low=0.5, high=2.0, log=True, steps=3)
_WIDE = Range(low=0.25, high=4.0, log=True, steps=3)
_ABOVE = Range(low=1.0, high=4.0, log=True, steps=2)
_BELOW = Range(low=0.5, high=1.0, log=True, steps=2)
_PAIRWISE = {"factor_rate": _NEAR, "factor_alpha": _WIDE}
# `linear` has nothing to choose, and `lasso` chooses its strength along its own path.
AROUND_DEFAULTS = {
    "sgd": {"eta0": _NEAR},
    "adagrad": {"rate": _NEAR},
    "ftrl": {"rate": _NEAR, "l1": _ABOVE},
    "fm": _PAIRWISE,
    "ffm": _PAIRWISE,
    "tree": {"max_depth": Range(low=0.25, high=1.0, log=False, steps=4), "l2": _ABOVE},
    "forest": {"max_depth": _BELOW, "max_features": _BELOW},
    "boosted": {"max_depth": _BELOW, "max_samples": _BELOW},
    "multinomial": {"general_learning_rate": Range(low=0.25, high=4.0, log=True, steps=5)},
}
# The course's recipe has scikit-learn's "optimal" rate, which follows from alpha alone.
COURSE_SPACE: Space = {"alpha": Range(low=1e-5, high=1e-1, log=True, steps=5)}


def models_of(settings: Settings) -> tuple[str, ...]:
    """The names of the models to search."""
    tune, name = settings.tune, settings.model.name
    named = bool(settings.model.model_fields_set or settings.train.grid)
    models = tune.models or ((name,) if named else tuple(tune.space) or LINEAR_MODELS)
    if named and name not in models:
        raise InputError(
            f"[model] and train.grid are about {name}, but tune.models is {', '.join(models)}. "
            f"Add {name} to tune.models, or leave one of the two out."
        )
    if tune.space and not tune.space.keys() & models:
        raise InputError(
            f"tune.space is for {', '.join(tune.space)}, but the search is over "
            f"{', '.join(models)}. Name the models to search in tune.models."
        )
    return tuple(dict.fromkeys(models))


def search_candidates(settings: Settings, estimator: Any = None) -> list[Candidate]:
    """The checked candidates of a search, model by model. `estimator` is the user's own."""
    models = [Candidate(name, estimator=estimator) for name in models_of(settings)]
    if len({model.family.task for model in models}) > 1:
        tasks = ", ".join(f"{model.name} is {model.family.task}" for model in models)
        raise InputError(f"tune.models: {tasks}. Search among models of one task.")
    for name in settings.tune.space:
        Candidate(name, estimator=estimator).check()  # Or a misspelt name would be passed over.
    candidates = []
    for model in models:
        fixed = settings.model.params if model.name == settings.model.name else {}
        for point in _points(_space(model, fixed, settings), settings):
            candidate = Candidate(model.name, fixed | point, estimator)
            if candidate not in candidates:
                candidate.check()
                candidates.append(candidate)
    return candidates


def _space(model: Candidate, fixed: dict[str, Any], settings: Settings) -> Space:
    grid = settings.train.grid if model.name == settings.model.name else {}
    if grid or model.name in settings.tune.space:
        return {**grid, **settings.tune.space.get(model.name, {})}
    if model.name == "sgd" and settings.features.recipe == "course":
        space = COURSE_SPACE
    else:
        space, defaults = {}, model.build(1).get_params()
        for name, times in AROUND_DEFAULTS.get(model.name, {}).items():
            usual = defaults[name]
            bounds = {end: type(usual)(getattr(times, end) * usual) for end in ("low", "high")}
            space[name] = times.model_copy(update=bounds)
    taken = {"alpha" if name == "C" else name for name in fixed}
    return {name: values for name, values in space.items() if name not in taken}


def _points(space: Space, settings: Settings) -> list[dict[str, Any]]:
    tune, rng = settings.tune, np.random.default_rng(settings.seed)
    ranges = {name: values for name, values in space.items() if isinstance(values, Range)}
    lists = {name: values for name, values in space.items() if name not in ranges}
    if tune.method == "grid":
        lists |= {name: _along(r, np.linspace(0, 1, r.steps)) for name, r in ranges.items()}
    grid = ParameterGrid(lists)
    count = len(grid) if tune.method == "grid" else tune.draws
    if count > MOST_CANDIDATES:
        raise InputError(
            f"The search has {count:,} candidates for one model, and the most is "
            f'{MOST_CANDIDATES:,}. Use tune.method = "random" with fewer tune.draws.'
        )
    if tune.method == "grid":
        return list(grid)
    # No combination of listed values comes twice before all have come once.
    picks = np.resize(rng.choice(len(grid), min(count, len(grid)), replace=False), count)
    # One value from each of `count` equal stretches (a Latin hypercube): few draws cover a range.
    drawn = {
        name: _along(bounds, (rng.permutation(count) + rng.random(count)) / count)
        for name, bounds in ranges.items()
    }
    return [grid[int(at)] | {k: v[n] for k, v in drawn.items()} for n, at in enumerate(picks)]


def _along(bounds: Range, shares: np.ndarray) -> list[Any]:
    """The values at these shares of the way through a range.

    Examples
    --------
    >>> _along(Range(low=0.01, high=1.0, log=True), np.array([0, 0.5, 1]))
    [0.01, 0.1, 1.0]
    """
    low, high = bounds.low, bounds.high
    values = low * (high / low) ** shares if bounds.log else low + (high - low) * shares
    if isinstance(low, int) and isinstance(high, int):
        return [round(value) for value in values.tolist()]
    return [min(max(float(f"{value:.{DIGITS}g}"), low), high) for value in values]
