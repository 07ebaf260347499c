"""From settings to the candidates of a search."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import Candidate, Family, Params, Space, Streaming

LINEAR_MODELS = ("sgd", "adagrad", "ftrl")
MOST_CANDIDATES = 1000
DIGITS = 4


def grid_candidates(settings: Settings, family: Family) -> list[Candidate[Any]]:
    """The checked candidates of a run: the settings' model, at each point of `train.grid`."""
    grid = settings.train.grid
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return _checked(family, (settings.model.params | point for point in points), settings)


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


def search_candidates(settings: Settings, named: Callable[[str], Family]) -> list[Candidate[Any]]:
    """The checked candidates of a search, model by model. `named` gives a model's family."""
    families = [named(name) for name in models_of(settings)]
    if len({family.task for family in families}) > 1:
        tasks = ", ".join(f"{family.name} is {family.task}" for family in families)
        raise InputError(f"tune.models: {tasks}. Search among models of one task.")
    for name in settings.tune.space:
        named(name)  # Or a misspelt name would be passed over.
    candidates = []
    for family in families:
        fixed = settings.model.params if family.name == settings.model.name else {}
        space, given = _space(family, fixed, settings)
        steps = family.steps if isinstance(family, Streaming) and not given else ()
        points = (fixed | point for point in _points(space, settings))
        relative = frozenset(space.keys() & steps)
        candidates += [replace(c, relative=relative) for c in _checked(family, points, settings)]
    return candidates


def _checked(family: Family, points: Iterable[Params], settings: Settings) -> list[Candidate[Any]]:
    candidates: list[Candidate[Any]] = []
    for params in points:
        if Candidate(family, params) not in candidates:
            family.check(params, settings)
            candidates.append(Candidate(family, params))
    return candidates


def _space(family: Family, fixed: Params, settings: Settings) -> tuple[Space, bool]:
    """The space to search, and whether the user gave it."""
    grid = settings.train.grid if family.name == settings.model.name else {}
    if grid or family.name in settings.tune.space:
        return {**grid, **settings.tune.space.get(family.name, {})}, True
    taken = {"alpha" if name == "C" else name for name in fixed}
    usual = family.default_space(settings)
    return {name: values for name, values in usual.items() if name not in taken}, False


def _points(space: Space, settings: Settings) -> list[dict[str, Any]]:
    from sklearn.model_selection import ParameterGrid  # Slow to import, and only `tune` needs it.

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
