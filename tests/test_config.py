import re
import tomllib

import pytest

from ctr_dask import InputError, load_settings
from ctr_dask.settings.loading import built_in_configs, parse_assignments


@pytest.mark.parametrize("name", built_in_configs())
def test_built_in_configs_survive_a_round_trip(name):
    settings = load_settings(name)
    assert load_settings(tomllib.loads(settings.to_toml())) == settings


def test_every_line_of_the_template_is_a_setting():
    text = re.sub(r"(?m)^# (?=\w+ = )", "", built_in_configs()["template"].read_text())
    settings = load_settings(tomllib.loads(text))
    assert settings.model.params == {"factors": 4} and settings.split.column == "shown_at"
    assert load_settings(tomllib.loads(settings.to_toml())) == settings


def test_options_beat_the_file(tmp_path):
    path = tmp_path / "c.toml"
    path.write_text('seed = 3\n[model]\nname = "fm"\nrate = 0.5\n', encoding="utf-8-sig")
    settings = load_settings(path, {"model": "ffm", "train": {"epochs": 2}, "rows": None})
    assert (settings.seed, settings.model.name, settings.train.epochs) == (3, "ffm", 2)
    assert settings.model.params == {"rate": 0.5}


@pytest.mark.parametrize(
    ("assignment", "section", "key", "value"),
    [
        ("evaluate.thresholds=0.3", "evaluate", "thresholds", (0.3,)),
        ("evaluate.thresholds=0.3, 0.1", "evaluate", "thresholds", (0.3, 0.1)),
        ("evaluate.by=2024", "evaluate", "by", "2024"),
        ("input.separator=,", "input", "separator", ","),
        ("columns.ignore=a,b", "columns", "ignore", ("a", "b")),
        ('columns.ignore=["a,b"]', "columns", "ignore", ("a,b",)),
        ("features.crosses=a:b", "features", "crosses", ("a:b",)),
        ("features.crosses=all", "features", "crosses", "all"),
        ("train.grid.alpha=1e-5,1e-4", "train", "grid", {"alpha": [1e-5, 1e-4]}),
        ("input.blocksize=1MiB", "input", "blocksize", 2**20),
    ],
)
def test_values_as_people_type_them(assignment, section, key, value):
    settings = load_settings(None, parse_assignments([assignment]))
    assert getattr(getattr(settings, section), key) == value


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 3}, "Unknown setting 'train.epoch'. Did you mean 'train.epochs'"),
        ({"epochs": 3}, "Did you mean 'train.epochs'"),
        ({"train.epochs": 0}, "train.epochs: .* but got 0"),
        ({"split.test_after": 3}, "needs both `column` and `test_after`"),
        ({"evaluate.budget": 5}, "give both"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        load_settings(None, overrides)


def test_credentials_are_used_but_never_written():
    settings = load_settings(load_settings({"input": {"storage_options": {"secret": "hush"}}}))
    assert settings.input.storage_options == {"secret": "hush"}
    assert "hush" not in settings.to_toml() + repr(settings)
