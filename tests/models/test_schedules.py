import numpy as np
import pytest

from ctr_dask.errors import InputError
from ctr_dask.models.multinomial.estimator import OnlineMultiLogisticRegression


def decaying(kind, **settings):
    base = {"init_learning_rate": 1.0, "decay": 2, "drop_rate": 2}
    return {"learning_rate_type": f"{kind}_decay", **base, **settings}


def pieces(boundaries, values):
    kind = "piecewise_constant_decay"
    return {"learning_rate_type": kind, "step_boundaries": boundaries, "constant_values": values}


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (decaying("Inverse_time"), [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]),
        (decaying("INVERSE_TIME", stair_case=True, epsilon=0.25), [1, 1, 1 / 3, 1 / 3, 0.25]),
        (decaying("exponential", decay=4, epsilon=0.1), [1, 1 / 2, 1 / 4, 1 / 8, 0.1]),
        (decaying("exponential", stair_case=True), [1, 1, 1 / 2, 1 / 2, 1 / 4]),
        (decaying("polynomial", epsilon=0.2), [1, 0.4, 0.2, 0.2, 0.2]),
        (decaying("polynomial", epsilon=0.2, cycle=True), [1, 0.4, 0.2, 0.25, 0.2]),
        (pieces([1, 3], [0.3, 0.2, 0.1]), [0.3, 0.3, 0.2, 0.2, 0.1]),
    ],
)
def test_rates_match_those_worked_by_hand(settings, rates):
    schedule = OnlineMultiLogisticRegression(**settings).check_parameters()
    assert schedule.rates(0, 5) == pytest.approx(rates)
    assert schedule.rates(3, 2) == pytest.approx(rates[3:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate_type": "adam"}, "Use one of"),
        ({"learning_rate_type": "polynomial_decay"}, "Set init_learning_rate, decay, drop_rate"),
        ({"init_learning_rate": 0.1}, "RMSProp does not use init_learning_rate"),
        (decaying("polynomial", stair_case=True), "does not use stair_case"),
        (decaying("exponential", decay=0.9), "decay is 0.9. Give a number above 1"),
        (decaying("exponential", drop_rate=2.5), "whole number"),
        (decaying("exponential", epsilon=2), "Lower epsilon"),
        (pieces([1, 2], [0.1, 0.2]), "one more value"),
        (pieces([2, 1], [0.1, 0.2, 0.3]), "rising order"),
        (pieces([2], [0.1, -1]), "constant_values is -1"),
        ({"window_size": 1}, "below 1"),
        ({"epsilon": 0}, "epsilon is 0"),
        ({"general_learning_rate": np.nan}, "general_learning_rate is nan"),
        ({"enet_alpha": 1.5}, "at most 1"),
        ({"enet_lambda": -1}, "at least 0"),
        ({"weight_avg_begin": -1}, "weight_avg_begin is -1"),
        ({"shuffle": "no"}, "True or False"),
    ],
)
def test_bad_parameters_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        OnlineMultiLogisticRegression(**settings).fit(np.eye(3), [0, 1, 2])
