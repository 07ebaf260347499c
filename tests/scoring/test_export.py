import base64
import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from ctr_dask import InputError, export, load_predictor, read_log, run

KINDS = ["sgd", "folded", "ftrl", "fm", "ffm", "course", "multinomial", "linear"]


@pytest.fixture
def node():
    if not (program := shutil.which("node")):
        pytest.skip("Node.js, which runs the scorer in another language, is not installed")

    def score(file, rows):
        command = [program, Path(__file__).with_name("score.mjs"), file]
        return json.loads(subprocess.check_output(command, input=json.dumps(rows).encode()))

    return score


def assert_matches(node, predictor, rows, folder):
    file = export(predictor, folder / "export.json")
    tests = json.loads(file.read_text())["tests"]
    found = node(file, [test["row"] for test in tests] + rows)
    for theirs, test in zip(found, tests, strict=False):
        assert theirs["prediction"] == pytest.approx(test["prediction"], abs=1e-6, rel=1e-6)
        assert theirs["indices"] == test.get("indices", [])
        assert theirs["values"] == test.get("values", [])
    predictions = [each["prediction"] for each in found[len(tests) :]]
    np.testing.assert_allclose(predictions, predictor.predict(rows), rtol=0, atol=1e-6)
    assert np.std(predictions, axis=0).min() > 0.02


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def indices(packed):
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<u4").cumsum()


@pytest.mark.parametrize("kind", KINDS)
def test_another_language_scores_alike(node, trained, varied_rows, tmp_path, kind):
    assert_matches(node, trained(kind), varied_rows, tmp_path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("criteo/head_10k.tsv", {"model": "ffm", "features": {"min_count": 2}}),
        ("avazu/train.csv", {"features": {"crosses": "all"}}),
        ("uci/day.csv", {"config": "bikeshare"}),
    ],
)
def test_real_logs_score_alike(node, data, tmp_path, name, options):
    predictor = run(data / name, progress="none", **options).predictor
    columns = {"categories": predictor.encoding.categories, "label": predictor.schema.label}
    if name.endswith("tsv"):
        rows = records(read_log(data / name, rows=1000, columns=columns).compute())
    else:
        head, *lines = (line.split(",") for line in (data / name).read_text().splitlines()[:700])
        rows = [dict(zip(head, line, strict=True)) for line in lines]
    assert_matches(node, predictor, rows, tmp_path)


@pytest.mark.parametrize("kind", ["sgd", "folded", "fm"])
def test_vectors_are_made_up_yet_reach_trained_weights(trained, varied, tmp_path, kind):
    document = json.loads(export(trained(kind), tmp_path / "m.json").read_text())
    hashed, tests = document["hashed"], document["tests"]
    targets = [hashed["weights"], *filter(None, [hashed["factors"]])]
    for field, name in enumerate(["site", "code", "user"]):
        searched = [test for test in tests if str(test["row"][name]).startswith("test-")]
        for target in targets:
            assert np.isin(
                [t["indices"][field] for t in searched], indices(target["indices"])
            ).any()
        assert {test["row"][name] for test in tests} & set(varied[0][name]) <= {""}
    assert "café" not in json.dumps(document, ensure_ascii=False)


def test_the_file_is_small_and_repeatable(trained, tmp_path):
    first, second = (export(trained("sgd"), tmp_path / name) for name in "ab")
    assert first.read_bytes() == second.read_bytes()
    assert first.stat().st_size < 40_000
    assert json.loads(first.read_text())["threshold"] == trained("sgd").threshold > 0


def test_trees_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="A tree model cannot be exported"):
        export(trained("tree"), tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


def test_a_model_is_never_overwritten(trained, cli, tmp_path):
    trained("sgd").save(tmp_path)
    trained("sgd").save(tmp_path / "copy.json")
    saved = (tmp_path / "model.ctr").read_bytes()
    detour = tmp_path / "absent" / ".." / "model.ctr"
    for out in tmp_path / "model.ctr", tmp_path / "copy.json", tmp_path, detour:
        status, _, message = cli("export", tmp_path, "--out", out)
        assert status == 2 and "Choose another name" in message
    with pytest.raises(InputError, match="saved model"):
        export(load_predictor(tmp_path), tmp_path / "model.ctr")
    assert (tmp_path / "model.ctr").read_bytes() == (tmp_path / "copy.json").read_bytes() == saved
    for _ in range(2):
        assert cli("export", tmp_path, "--out", tmp_path / "export.json")[0] == 0


def test_exporting_imports_no_dask(trained, tmp_path):
    trained("ftrl").save(tmp_path)
    code = "import sys, ctr_dask; ctr_dask.export('.', 'm.json'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    assert not {"dask", "distributed", "sklearn"} & set(modules.split())
