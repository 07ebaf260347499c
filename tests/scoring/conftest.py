from functools import cache

import numpy as np
import pandas as pd
import pytest

from ctr_dask import run

COLUMNS = {
    "categories": ["site", "code", "user", "mobile", "Age", "ref"],
    "numbers": ["price", "Age"],
    "times": ["seen", "sent"],
    "multi_valued": {"tags": "|", "words": " "},
    "urls": ["page", "ref"],
    "missing": {"Age": [-5, -4]},
}
FOLDED = {
    "crosses": [
        "site:price",
        "code:seen.hour",
        "tags:site",
        "site:mobile:Age",
        "tags:words:page.host",
    ],
    "min_count": 3,
}
MODELS = {
    "sgd": ("sgd", {}),
    "folded": ("adagrad", FOLDED),
    "ftrl": ("ftrl", {"bits": 12}),
    "fm": ("fm", {}),
    "ffm": ("ffm", FOLDED),
    "course": ("sgd", {"recipe": "course", "bits": 18}),
    "multinomial": ("multinomial", {"bits": 18}),
    "linear": ("linear", {}),
    "tree": ("tree", {}),
}


@pytest.fixture(scope="session")
def varied():
    """Rows with every kind of column, and an amount that depends on all of them."""
    random, n = np.random.default_rng(5), 4000
    site, code, user = random.integers(4, size=n), random.integers(9, size=n), random.zipf(1.3, n)
    price, age = random.lognormal(size=n).round(2), random.integers(-5, 80, n)
    mobile, tags = random.random(n) < 0.5, random.integers(4, size=n)
    seconds = random.integers(1_700_000_000, 1_710_000_000, n)
    seen = pd.to_datetime(seconds, unit="s")
    amount = (site == 1) * (1 + mobile) - code % 2 + np.log(price + 0.1) / 2 + (seen.hour < 8)
    amount += (user % 3 - 1) + tags / 2 - age / 50 + random.logistic(size=n)
    frame = {
        "site": np.array(["news", "café", "広告", ""])[site],
        "code": 1000 + code,
        "user": [f"u{each % 300}" for each in user],
        "mobile": mobile,
        "price": np.where(random.random(n) < 0.1, np.nan, price),
        "Age": age,
        "seen": seen.strftime("%Y-%m-%dT%H:%M:%S"),
        "sent": seconds[::-1] * 1000 + 7,
        "tags": np.array(["", "a", "a|b", "b|é|b"])[tags],
        "words": np.array(["x y", "y", "", "z 1.0 x"])[code % 4],
        "page": [f"https://{'abC'[each % 3]}.org/{each % 2}/x?y" for each in user],
        "ref": np.array(["", "a.org", "//b.org/é", "https://me@c.org:80/d/e"])[site],
    }
    return pd.DataFrame(frame), np.asarray(amount)


@pytest.fixture(scope="session")
def varied_rows(varied):
    head = varied[0].head(200)
    return head.astype(object).where(head.notna(), None).to_dict("records")


@pytest.fixture(scope="session")
def trained(varied):
    """Gives the predictor for one of `MODELS`."""
    frame, amount = varied

    @cache
    def train(kind):
        model, features = MODELS[kind]
        labels = {"linear": amount, "multinomial": np.digitize(amount, [0, 1.5])}
        data = frame.assign(label=labels.get(kind, (amount > 1).astype(int)))
        columns = COLUMNS | {"multi_valued": {}} if kind == "course" else COLUMNS
        prices = {"value_per_click": 1, "cost_per_impression": 0.4} if kind == "sgd" else {}
        config = {"columns": columns, "features": features, "evaluate": prices}
        return run(data, None, config, model=model, progress="none").predictor

    return train
