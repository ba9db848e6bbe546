"""Frames as pandas' readers return them, from files as people save them."""

import io

import numpy as np
import pandas as pd
import pytest
from support import assert_same, clean_fit, each_model, fit, survey

import dmlformula as dml

DATA = survey()
every_model = each_model()


@every_model
@pytest.mark.parametrize("kind", ["csv", "stata", "excel", "parquet"])
def test_each_reader(model, data, kind):
    holed, file = (
        data.assign(x1=data.x1.mask(data.index == 0), g=data.g.mask(data.index == 1)),
        io.BytesIO(),
    )
    getattr(holed, f"to_{kind}")(file)
    file.seek(0)
    # `did` fills in a unit's `g`, and draws its folds on a unit that lacks only `x1` too.
    expected = holed.assign(g=data.g) if model == "did" else data[2:]
    assert_same(fit(model, getattr(pd, f"read_{kind}")(file)), fit(model, expected))


@every_model
@pytest.mark.filterwarnings("ignore:Both arms' quantiles")  # Those of a binary outcome are tied.
def test_statas_value_labels(model, data):
    file = io.BytesIO()
    coded = data.assign(
        y=(data.y > 2).astype(int), z=2 - data.z, g=data.g.astype("category").cat.codes
    )
    labels = {
        "y": {0: "poor", 1: "rich"},
        "d": {0: "not eligible", 1: "eligible"},
        "z": {1: "Yes", 2: "No"},
        "g": {0: "east", 1: "north"},
    }
    coded.to_stata(file, value_labels=labels)
    file.seek(0)
    result = fit(model, pd.read_stata(file))
    assert_same(result, fit(model, data.assign(y=coded.y)))
    assert result.model.endog_names == "y[T.rich]"
    if model != "did":  # Its effects are named by cohort and period.
        levels = ["[0.25]", "[0.5]", "[0.75]"] if model == "qte" else [""]
        assert result.model.exog_names == [f"d[T.eligible]{level}" for level in levels]


def test_a_number_with_a_few_stata_labels_is_not_turned_into_dummies():
    data = DATA.assign(age=pd.Categorical([a if a < 85 else "85 or older" for a in DATA.age]))
    with pytest.raises(dml.DataError, match="`age` mixes numbers with labels"):
        fit("plr", data)


def csv(data, **options):
    return data.to_csv(index=False, lineterminator="\n", **options)


def with_lines(data, lines):
    """The file with further lines, each put before the line of its number."""
    return "".join(lines.get(k, "") + x for k, x in enumerate([*csv(data).splitlines(True), ""]))


def padded(data, start=""):
    """A line with as many cells as the frame has columns."""
    return start + "," * (data.shape[1] - 1 - start.count(",")) + "\n"


SAME = {
    "spaces after commas": lambda f: csv(f).replace(",", ", "),
    "spaces before commas": lambda f: csv(f).replace(",", " ,"),
    "accents composed two ways": lambda f: (
        csv(f).replace("east", "e\u0301ast", 9).replace("east", "\u00e9ast")
    ),
    "windows line ends": lambda f: csv(f).replace("\n", "\r\n"),
    "byte order mark": lambda f: "\ufeff" + csv(f),
    "empty rows": lambda f: with_lines(f, {1: padded(f), 10: "\n" + padded(f), 401: padded(f)}),
    "empty columns": lambda f: csv(f).replace("\n", ",,\n"),
    "saved index": lambda f: f.to_csv(),
    "all quoted": lambda f: csv(f, quoting=1),
}
REFUSED = {
    "semicolons": (lambda f: csv(f, sep=";"), "sep=';'"),
    "tabs": (lambda f: csv(f, sep="\t"), r"sep='\\t'"),
    "bars": (lambda f: csv(f, sep="|"), r"sep='\|'"),
    "semicolons and decimal commas": (lambda f: csv(f, sep=";", decimal=","), "sep=';'"),
    "quoted decimal commas": (lambda f: csv(f, decimal=","), "`y` holds numbers as text.*decimal="),
    "upper case": (lambda f: csv(f.rename(columns=str.upper)), "mean `(Y|UNIT|TIME)`"),
    "title row": (lambda f: padded(f, "Survey of 2020") + csv(f), "title rows"),
    "bare title row": (lambda f: "Survey of 2020\n\n" + csv(f), "title rows"),
    "repeated header": (lambda f: with_lines(f, {10: csv(f[:0])}), "`y` holds numbers as text"),
    "footnote": (
        lambda f: csv(f) + csv(f[:1].assign(y="Source: a survey"), header=False),
        "`y` holds numbers as text",
    ),
}


@every_model
@pytest.mark.parametrize("save", SAME.values(), ids=SAME)
def test_a_saved_form_gives_the_clean_result(model, data, save):
    x = "." if "iv" in model else ". - z"
    assert_same(fit(model, pd.read_csv(io.StringIO(save(data))), x=x), clean_fit(model))


@every_model
@pytest.mark.parametrize(("save", "message"), REFUSED.values(), ids=REFUSED)
def test_a_saved_form_gets_a_message_that_names_the_cause(model, data, save, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, pd.read_csv(io.StringIO(save(data))))


def test_codes_with_leading_zeros_stay_codes():
    data = DATA.assign(g=DATA.g.map({"east": "01", "north": "02", "west": "10"}))
    assert_same(fit("plr", data), fit("plr", DATA))
    assert_same(fit("plr", data, x="I(g == '10')"), fit("plr", DATA, x="I(g == 'west')"))
    assert np.isfinite(fit("plr", data, x="x1", cluster=[f"{k:03}" for k in DATA.age]).bse["d"])
