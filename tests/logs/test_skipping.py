"""Skipping bad rows is never advised, or allowed, where it would change the click rate."""

import numpy as np
import pytest

from ctr_dask.errors import InputError
from ctr_dask.logs.faults import check_skipping, count_clicks

CLICKS = np.random.default_rng(0).poisson(0.5, 600)


def log_of(labels, ends=None):
    rows = zip(labels, ends or [""] * len(labels), strict=True)
    return "site,label,n\n" + "".join(f"a,{label},1.5{end}\n" for label, end in rows)


@pytest.mark.parametrize(
    ("labels", "remedy", "outcome"),
    [
        (CLICKS, "look like counts", "moves the click rate"),
        (CLICKS + 2, "look like counts", None),
        (["1" if n else "" for n in CLICKS], "left join", "nothing but clicks"),
    ],
)
def test_labels_that_must_not_be_skipped(labels, remedy, outcome, read, write):
    path = write(log_of(labels))
    with pytest.raises(InputError, match=remedy) as error:
        read(path)
    assert "bad_rows" not in str(error.value)
    if outcome:
        with pytest.raises(InputError, match=outcome):
            check(read(path, bad_rows="skip"))


def check(got):
    clicks = count_clicks(got.table, got.log.schema)
    check_skipping("log", (row.click for row in got.skipped), len(got.table), clicks)
    return len(got.skipped)


@pytest.mark.parametrize("damage", [",more", "x"])
def test_damage_must_strike_both_classes_alike(damage, read, write):
    labels = np.minimum(CLICKS, 1)
    evenly = [damage * (n % 4 == 0) for n in range(len(labels))]
    assert (
        check(read(write(log_of(labels, evenly)), bad_rows="skip", numbers=["n"], short_rows="bad"))
        == 150
    )
    for struck in (0, 1):
        ends = [end * int(label == struck) for end, label in zip(evenly, labels, strict=True)]
        with pytest.raises(InputError, match="moves the click rate"):
            check(read(write(log_of(labels, ends)), bad_rows="skip", numbers=["n"]))


@pytest.mark.parametrize("other", ["is_mobile", "converted"])
def test_no_other_column_is_guessed_past_clicks(other, read, write):
    text = f"{other},Clicks,n\n" + "".join(f"{at % 2},{n},0.5\n" for at, n in enumerate(CLICKS))
    with pytest.raises(InputError, match=r"'Clicks'.*counts"):
        read(write(text))
    assert read(write(text), label=other).log.schema.label == other
    assert read(write(text), need_label=None).log.schema.label is None


def test_counts_are_told_whichever_is_commonest(read, write):
    with pytest.raises(InputError, match="look like counts"):
        read(write("clicks,n\n" + "0,1.5\n" * 5 + "2,2.5\n" * 3 + "1,3.5\n"))
