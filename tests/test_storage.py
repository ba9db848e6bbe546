"""Saving, loading and pickling."""

import json
import pickle
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import MEAN_MODELS, fit, survey

import dmlformula as dml

STORED = Path(__file__).parent / "saved" / "version-1.json"


@pytest.mark.parametrize("model", MEAN_MODELS)
def test_a_loaded_result_gives_the_same_tables_and_tests(model, tmp_path):
    result = fit(model, survey(900), n_rep=3, cluster=np.arange(900) % 40)
    for saved in (result, result.gate("g"), result.cate("x1")):
        saved.save(tmp_path / "fit.json")
        loaded = dml.load(tmp_path / "fit.json")
        assert loaded.summary().as_latex() == saved.summary().as_latex()
        assert dml.table(loaded).as_text() == dml.table(saved).as_text()
        for read in (lambda r: r.splits, lambda r: r.diagnostics, lambda r: r.conf_int(joint=True)):
            pd.testing.assert_frame_equal(read(loaded), read(saved), check_exact=True)
    assert loaded.equality_test().pvalue == saved.equality_test().pvalue
    assert loaded.t_test([1, 2]).pvalue == saved.t_test([1, 2]).pvalue
    with pytest.raises(dml.OptionError, match="needs the data"):
        loaded.predictions()
    assert (tmp_path / "fit.json").stat().st_size < 7000
    assert [path.name for path in tmp_path.iterdir()] == ["fit.json"]


def test_a_file_of_version_one_opens():
    """Card's data without controls, so that two-stage least squares gives every figure."""
    loaded = dml.load(STORED)
    again = dml.pliv(loaded.model.formula, dml.datasets.load_card())
    assert loaded.nobs == 3010
    np.testing.assert_allclose(loaded.summary_frame(), again.summary_frame())
    np.testing.assert_allclose(loaded.first_stage, again.first_stage)
    np.testing.assert_allclose(loaded.robust_conf_set(), again.robust_conf_set())
    assert loaded.overid_test().pvalue == pytest.approx(again.overid_test().pvalue)
    assert "nearc2, nearc4" in str(loaded.summary())


PRINTED = json.loads(STORED.with_name("printed-by-version-1.json").read_text())


@pytest.mark.parametrize("kind", PRINTED)
def test_every_kind_of_result_of_version_one_prints_what_it_did(kind, tmp_path):
    def words(text):
        # Since then, R² is spelled out and a fixed effect goes by its plain name.
        text = re.sub(r"C\((\w)\) \(", r"\1 (", text.replace("R²", "R-squared"))
        return sorted(re.sub("[-=]{5,}", "", text).split())

    then, loaded = PRINTED[kind], dml.load(STORED.with_stem(f"version-1-{kind}"))
    loaded.save(tmp_path / "again.json")
    for result in (loaded, dml.load(tmp_path / "again.json")):
        assert (result.params.tolist(), result.bse.tolist()) == (then["params"], then["bse"])
        assert words(str(result.summary(details=True))) == words("\n".join(then["summary"]))
        assert not Counter(words("\n".join(then["table"]))) - Counter(words(str(dml.table(result))))
        assert hasattr(result, "first_stage") == (kind in ("pliv", "iivm"))
        assert hasattr(result, "aggregate") == (kind == "did")


@pytest.mark.parametrize(
    ("file", "by"), [("version-1-event", "event"), ("version-2", "group"), ("version-3", "group")]
)
def test_saved_averages_open(file, by):
    loaded = dml.load(STORED.with_stem(file))
    options = {"unit": "sid", "time": "year", "small_sample": file == "version-3"}
    cells = dml.did(loaded.model.formula, dml.datasets.load_castle(), **options)
    again = cells.aggregate(by)
    np.testing.assert_allclose(loaded.summary_frame(), again.summary_frame())
    assert "Overall" in str(loaded)
    if file != "version-1-event":
        np.testing.assert_allclose(loaded.overall.summary_frame(), again.overall.summary_frame())
        np.testing.assert_allclose(loaded.conf_int(joint=True), again.conf_int(joint=True))
        assert loaded.equality_test().pvalue == pytest.approx(again.equality_test().pvalue)
    else:
        with pytest.raises(dml.OptionError, match="only as a line of its summary"):
            _ = loaded.overall


def test_a_saved_curve_is_tested_and_says_why_it_cannot_predict():
    loaded = dml.load(STORED.with_stem("version-1-curve"))
    assert loaded.equality_test().pvalue == pytest.approx(loaded.pvalues["exper"])
    with pytest.raises(dml.OptionError, match="`predict` needs the data"):
        loaded.predict({"exper": [1.0]})
    assert not hasattr(loaded, "resid")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace("3010", "3011"), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"results": None}), "checksum"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer.*version 99"),
        (lambda text: "[1, 2]", "not a result"),
    ],
)
def test_a_damaged_or_newer_file(change, message, tmp_path):
    (tmp_path / "fit.json").write_text(change(STORED.read_text()))
    with pytest.raises(dml.DataError, match=message):
        dml.load(tmp_path / "fit.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*fit\.json"):
        dml.load(STORED).save(tmp_path / "fit.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.json", "old")]


def test_results_are_frozen_and_pickle_with_a_local_score():
    result = dml.estimate(
        lambda design, fit: dml.solve_linear(design.y - fit(dml.mean_of("outcome", design.y))),
        "y ~ d | x1 + g",
        survey(),
        learner="lasso",
    )
    with pytest.raises(AttributeError):
        result.params = 0
    again = pickle.loads(pickle.dumps(result))
    assert list(again.predictions()) == ["E[y|X]"]
    pd.testing.assert_frame_equal(again.gate("g").summary_frame(), result.gate("g").summary_frame())
