import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ctr_dask import InputError, create_split, predict, read_log, run

SMALL = {"progress": "none", "blocksize": "8KiB"}
QUICK = {"progress": "none", "features": {"bits": 12}, "train": {"epochs": 1}}
SKIP = {"input": {"bad_rows": "skip"}}


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    columns = {
        "id": [f"r{n}" for n in range(1500)],
        "site": rng.choice(["news", "games", "mail"], 1500),
        "price": rng.uniform(0, 9, 1500).round(2),
    }
    return pd.DataFrame(columns).assign(click=lambda f: (f.price > rng.uniform(0, 20, 1500)) * 1)


@pytest.fixture(scope="module")
def model(shop):
    return run(shop, **QUICK).predictor


def read(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    frame = pd.read_csv(path, dtype=str)  # Some versions of pandas round as they parse.
    return frame.astype({name: float for name in frame if name.startswith(("prob", "pred"))})


def save(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=600)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("out", ["p.csv", "p.parquet"])
@pytest.mark.parametrize("source", ["log.csv", "log.csv.gz", "log.parquet", None])
def test_every_row_keeps_its_place_even_if_it_is_bad(shop, model, tmp_path, source, out):
    bad, frame = [0, 700, 701, 1499], shop.drop(columns="click").astype({"price": str})
    frame.loc[bad, "price"] = "cheap"
    data = save(frame, tmp_path / source) if source else frame
    result = predict(model, data, tmp_path / out, **SMALL, **SKIP)
    found, wanted = read(result.path), model.predict(shop)
    wanted[bad] = np.nan
    assert list(found) == ["id", "probability"]
    np.testing.assert_array_equal(found.probability, wanted)
    assert found.id.drop(bad).tolist() == shop.id.drop(bad).tolist()
    assert (result.rows, result.skipped, len(read(result.skipped_file))) == (1500, 4, 4)
    assert "left empty: 4" in result.describe()


def test_the_command_on_criteo_rows_with_and_without_labels(cli, log, tmp_path):
    model = run(log, tmp_path / "model", rows=3000, **QUICK).predictor
    lines = log.read_bytes().splitlines(keepends=True)[:900]
    wanted = model.predict(read_log(log, rows=900).compute())
    common = ["--out", tmp_path / "p.csv", "--progress", "none"]
    status, text, _ = cli("predict", tmp_path / "model", log, "--rows", 900, *common)
    assert status == 0 and "900 rows" in text
    np.testing.assert_array_equal(read(tmp_path / "p.csv").probability, wanted)

    bare = [line[2:] for line in lines]
    (tmp_path / "bare.txt").write_bytes(b"".join([*bare[:500], b"\n\nx\ty\n", *bare[500:]]))
    arguments = ["predict", tmp_path / "model", tmp_path / "bare.txt", *common]
    status, _, error = cli(*arguments)
    assert status == 2 and "line 503" in error
    assert sorted(os.listdir(tmp_path)) == ["bare.txt", "model", "p.csv"]
    np.testing.assert_array_equal(read(tmp_path / "p.csv").probability, wanted)
    assert cli(*arguments, "--set", "input.bad_rows=skip")[0] == 0
    found = read(tmp_path / "p.csv").probability
    np.testing.assert_array_equal(found, np.insert(wanted, 500, np.nan))


def test_ids_stay_text(shop, model, tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "-A1+2", " +cmd|x", '=HYPERLINK("a","b")']
    plain = ["-17", "+4.5", "007", 'say "a,b"', "two\nlines", "10000169349117863715"]
    frame = shop.head(11).assign(id=formulas + plain)
    found = read(predict(model, frame, tmp_path / "p.csv", **SMALL).path)
    assert found.id.tolist() == [f"'{text}" for text in formulas] + plain
    found = read(predict(model, frame, tmp_path / "p.parquet", **SMALL).path)
    assert found.id.tolist() == formulas + plain


def test_further_columns_can_be_carried(shop, model, tmp_path):
    frame = shop.assign(probability="old")
    ids = {"ids": ["SITE", "probability"]}
    found = read(predict(model, frame, tmp_path / "p.csv", columns=ids, **SMALL).path)
    assert list(found) == ["id", "site", "input_probability", "probability"]
    assert found.site.tolist() == shop.site.tolist()


def test_several_classes(shop, tmp_path):
    model = run(shop, model="multinomial", label="site", **QUICK).predictor
    found = read(predict(model, shop, tmp_path / "p.csv", **SMALL).path)
    wanted, classes = model.predict(shop), np.array(model.schema.classes)
    np.testing.assert_array_equal(found[[f"probability_{name}" for name in classes]], wanted)
    assert found["class"].tolist() == classes[wanted.argmax(axis=1)].tolist()


def test_amounts(shop, tmp_path):
    model = run(shop, model="linear", label="price", progress="none").predictor
    found = read(predict(model, pa.table(shop), tmp_path / "p.csv", **SMALL).path)
    np.testing.assert_allclose(found.prediction, model.predict(shop), rtol=1e-12)


def test_bad_outputs_are_refused(shop, model, tmp_path):
    path = save(shop, tmp_path / "log.csv")
    with pytest.raises(InputError, match="is the input"):
        predict(model, tmp_path, tmp_path / ".." / tmp_path.name / "log.csv", **SMALL)
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        predict(model, path, tmp_path / "p.xlsx", **SMALL)
    assert len(read(path).columns) == 4


def test_many_tiny_files_act_as_one(log, tmp_path):
    lines = log.read_text().splitlines(True)[:8000]
    lines[6543] = "broken\n"
    (tmp_path / "one.tsv").write_text("".join(lines))
    (tmp_path / "many").mkdir()
    for part in range(80):
        (tmp_path / f"many/{part}.tsv").write_text("".join(lines[100 * part :][:100]))
    options = {"input": {"bad_rows": "skip", "blocksize": "1MB"}, "progress": "none"}
    made = []
    for name in "one.tsv", "many":
        out = tmp_path / f"out-{name}"
        run(tmp_path / name, out, **options)
        predict(out, tmp_path / name, out / "p.csv", **options)
        create_split(tmp_path / name, out, **options)
        made.append([(out / file).read_bytes() for file in ("model.ctr", "p.csv", "test.tsv")])
    assert made[0] == made[1]
    assert made[1][1].splitlines()[1 + 6543] == b'""'
