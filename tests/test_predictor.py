import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from ctr_dask import InputError, load_predictor, read_log, run


@pytest.fixture(scope="module")
def frame(log):
    return read_log(log, rows=300).compute()


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    return run(log, tmp_path_factory.mktemp("run"), progress="none").report.parent


def rewrite(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


@pytest.mark.parametrize("model", ["sgd", "adagrad", "ftrl", "fm", "ffm"])
def test_saving_and_loading_changes_no_prediction(log, frame, tmp_path, model):
    features = {"min_count": 2, "crosses": ["C1:I2"]}
    trained = run(log, tmp_path, model=model, features=features, rows=5000, progress="none")
    predictions = load_predictor(tmp_path).predict(frame)
    np.testing.assert_array_equal(predictions, trained.predictor.predict(frame))
    assert predictions.std() > 0.02


def test_columns_are_matched_by_name(folder, frame):
    predictor = load_predictor(folder)
    shuffled = frame.drop(columns="label").iloc[:, ::-1].rename(columns=str.lower)
    np.testing.assert_array_equal(predictor.predict(shuffled), predictor.predict(frame))
    assert predictor.predict(frame[:0]).shape == (0,)
    with pytest.raises(InputError, match="no column 'C3'"):
        predictor.predict(frame.drop(columns="C3"))


def test_loading_imports_no_dask(folder):
    code = f"import sys, ctr_dask; ctr_dask.load_predictor({str(folder)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "distributed", "sklearn", "pandas"} & set(modules)


def test_a_pickle_inside_a_model_is_not_run(folder, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    buffer = io.BytesIO()
    np.save(buffer, np.array([Payload()]), allow_pickle=True)
    swap = lambda name, content: buffer.getvalue() if name == "0.npy" else content  # noqa: E731
    (tmp_path / "plain.ctr").write_bytes(pickle.dumps(Payload()))
    for path in rewrite(folder / "model.ctr", tmp_path / "m.ctr", swap), tmp_path / "plain.ctr":
        with pytest.raises(InputError, match="damaged"):
            load_predictor(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=99), "format version 99.*Upgrade"),
        (lambda m: m["content"]["scorer"]["featurizer"].update(bits=25), "damaged"),
        (lambda m: m["content"].update(scorer_kind="os.system"), "damaged"),
    ],
)
def test_models_that_cannot_be_used_are_refused(folder, tmp_path, edit, message):
    def change(name, content):
        if name != "manifest.json":
            return content
        edit(manifest := json.loads(content))
        return json.dumps(manifest)

    with pytest.raises(InputError, match=message):
        load_predictor(rewrite(folder / "model.ctr", tmp_path / "m.ctr", change))


def test_l1_shrinks_the_saved_model(log, tmp_path):
    for l1 in 0, 3:
        run(log, tmp_path / str(l1), model={"name": "ftrl", "l1": l1}, progress="none")
    dense, sparse = ((tmp_path / l1 / "model.ctr").stat().st_size for l1 in "03")
    many, few = (np.count_nonzero(load_predictor(tmp_path / l1).scorer.weights) for l1 in "03")
    assert few < many / 3 and dense - sparse > 3 * (many - few)  # A weight has four bytes.
