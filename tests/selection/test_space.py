import tomllib

import numpy as np
import pytest

from ctr_dask import InputError, load_settings
from ctr_dask.families.registry import FAMILIES, family_named
from ctr_dask.selection.space import search_candidates
from ctr_dask.settings.loading import parse_assignments


def candidates(**overrides):
    return search_candidates(load_settings(None, overrides), family_named)


def values(found, name):
    return [candidate.params[name] for candidate in found]


def test_the_plain_search_is_twelve_linear_candidates():
    found = candidates()
    assert len(found) == 12
    assert {candidate.name for candidate in found} == {"sgd", "adagrad", "ftrl"}


@pytest.mark.parametrize("name", [family.name for family in FAMILIES])
def test_a_default_grid_holds_the_model_that_run_trains(name):
    found = candidates(model=name)
    assert {candidate.name for candidate in found} == {name}
    usual = family_named(name).build({}).get_params()
    assert usual in [candidate.family.build(candidate.params).get_params() for candidate in found]


def test_a_grid_crosses_lists_and_ranges():
    space = {"rate": {"low": 0.01, "high": 1.0, "log": True, "steps": 3}, "l1": np.arange(2.0)}
    found = candidates(tune={"space": {"ftrl": space}})
    assert [(c.params["l1"], c.params["rate"]) for c in found] == [
        (l1, rate) for l1 in (0, 1) for rate in (0.01, 0.1, 1)
    ]
    assert type(found[0].params["l1"]) is float


def test_whole_bounds_give_whole_numbers_once_each():
    found = candidates(tune={"space": {"fm": {"factors": {"low": 2, "high": 4, "steps": 7}}}})
    assert values(found, "factors") == [2, 3, 4]


def test_random_draws_are_seeded_and_cover_a_log_range():
    space = {"adagrad": {"rate": {"low": 1e-4, "high": 1.0, "log": True}}}
    tune = {"method": "random", "draws": 4, "space": space}
    rates = values(candidates(tune=tune), "rate")
    assert sorted(np.floor(np.log10(rates))) == [-4, -3, -2, -1]
    assert rates == values(candidates(tune=tune), "rate")
    assert rates != values(candidates(tune=tune, seed=1), "rate")


@pytest.mark.parametrize(("draws", "expected"), [(2, 2), (9, 3)])
def test_random_draws_from_lists_never_repeat(draws, expected):
    tune = {"method": "random", "draws": draws, "space": {"ftrl": {"l1": [0, 1, 2]}}}
    assert len(set(values(candidates(tune=tune), "l1"))) == expected


def test_a_parameter_of_the_model_table_stays_fixed():
    found = candidates(model={"name": "ftrl", "l1": 3.0})
    assert values(found, "l1") == [3.0] * 3


def test_train_grid_is_a_space():
    assert values(candidates(train={"grid": {"C": [1, 10]}}), "C") == [1, 10]


@pytest.mark.parametrize("text", ["1,2", "[1, 2]", "{low=1, high=2}"])
def test_a_space_on_the_command_line(text):
    assert values(candidates(**parse_assignments([f"tune.space.ftrl.l1={text}"])), "l1") == [1, 2]


def test_a_bad_range_on_the_command_line_is_not_taken_for_text():
    with pytest.raises(InputError, match="must be below"):
        candidates(**parse_assignments(["tune.space.ftrl.l1={low=2,high=1}"]))


def test_a_space_survives_toml():
    space = {"sgd": {"C": [1, 2.5], "eta0": {"low": 0.1, "high": 1.0, "log": True}}}
    settings = load_settings({"tune": {"space": space}})
    assert load_settings(tomllib.loads(settings.to_toml())).tune == settings.tune


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tune.models": ["sgd", "lasso"]}, "one task"),
        ({"tune.models": ["sdg"]}, "no model 'sdg'"),
        ({"tune.models": ["sgd"], "model": "fm"}, "Add fm to tune.models"),
        ({"tune.space.ftrl.l1": [1], "model": "fm"}, "tune.space is for ftrl"),
        ({"tune.space": {"sgd": {}, "ftlr": {}}, "model": "sgd"}, "no model 'ftlr'"),
        ({"tune.space.ftrl.l3": [1]}, "The parameters of ftrl are"),
        ({"tune.space.ftrl.l1": []}, "one or more values"),
        ({"tune.space.ftrl.l1": {"low": 2, "high": 1}}, "must be below"),
        ({"tune.space.ftrl.l1": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"tune.space.ftrl.l1": {"min": 0, "max": 1}}, "a range has low, high"),
        ({"tune.space.ftrl": {"l1": range(40), "l2": range(40)}}, "1,600 candidates"),
        ({"tune.folds": 1}, "tune.folds"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        candidates(**overrides)
