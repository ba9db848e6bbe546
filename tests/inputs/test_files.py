"""Frames as pandas' readers return them, from files as people save them."""

import io

import numpy as np
import pandas as pd
import pytest
from support import MODELS, assert_same, fit, survey

import dmlformula as dml

DATA = survey()
CSV = DATA.to_csv(index=False)
HEADER, *LINES = CSV.splitlines()
every_model = pytest.mark.parametrize("model", MODELS)


@every_model
@pytest.mark.parametrize("kind", ["csv", "stata", "excel", "parquet"])
def test_each_reader(model, kind):
    holed, file = (
        DATA.assign(x1=DATA.x1.mask(DATA.index == 0), g=DATA.g.mask(DATA.index == 1)),
        io.BytesIO(),
    )
    getattr(holed, f"to_{kind}")(file)
    file.seek(0)
    assert_same(fit(model, getattr(pd, f"read_{kind}")(file)), fit(model, DATA[2:]))


@every_model
def test_statas_value_labels(model):
    file = io.BytesIO()
    coded = DATA.assign(
        y=(DATA.y > 2).astype(int), z=2 - DATA.z, g=DATA.g.astype("category").cat.codes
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
    assert_same(result, fit(model, DATA.assign(y=coded.y)))
    assert (result.model.endog_names, result.model.exog_names) == (
        "y[T.rich]",
        ["d[T.eligible]"],
    )


def test_a_number_with_a_few_stata_labels_is_not_turned_into_dummies():
    data = DATA.assign(age=pd.Categorical([a if a < 85 else "85 or older" for a in DATA.age]))
    with pytest.raises(dml.DataError, match="`age` mixes numbers with labels"):
        fit("plr", data)


SAME = {
    "spaces after commas": CSV.replace(",", ", "),
    "spaces before commas": CSV.replace(",", " ,"),
    "accents composed two ways": CSV.replace("east", "e\u0301ast", 9).replace("east", "\u00e9ast"),
    "windows line ends": CSV.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + CSV,
    "empty rows": "\n".join([HEADER, ",,,,,,", *LINES[:9], "", ",,,,,,", *LINES[9:], ",,,,,,"]),
    "empty columns": CSV.replace("\n", ",,\n"),
    "saved index": DATA.to_csv(),
    "all quoted": DATA.to_csv(index=False, quoting=1),
}
REFUSED = {
    "semicolons": (DATA.to_csv(index=False, sep=";"), "sep=';'"),
    "tabs": (DATA.to_csv(index=False, sep="\t"), r"sep='\\t'"),
    "bars": (DATA.to_csv(index=False, sep="|"), r"sep='\|'"),
    "semicolons and decimal commas": (DATA.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
    "quoted decimal commas": (
        DATA.to_csv(index=False, decimal=","),
        "`y` holds numbers as text.*decimal=",
    ),
    "upper case": ("\n".join([HEADER.upper(), *LINES]), "Did you mean `Y`"),
    "title row": ("Survey of 2020,,,,,,\n" + CSV, "title rows"),
    "bare title row": ("Survey of 2020\n\n" + CSV, "title rows"),
    "repeated header": (
        "\n".join([HEADER, *LINES[:9], HEADER, *LINES[9:]]),
        "`y` holds numbers as text",
    ),
    "footnote": (CSV + "Source: a survey,1,1,1,1,1,east\n", "`y` holds numbers as text"),
}


@every_model
@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_saved_form_gives_the_clean_result(model, text):
    x = "." if "iv" in model else ". - z"
    assert_same(fit(model, pd.read_csv(io.StringIO(text)), x=x), fit(model, DATA))


@every_model
@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_saved_form_gets_a_message_that_names_the_cause(model, text, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, pd.read_csv(io.StringIO(text)))


def test_codes_with_leading_zeros_stay_codes():
    data = DATA.assign(g=DATA.g.map({"east": "01", "north": "02", "west": "10"}))
    assert_same(fit("plr", data), fit("plr", DATA))
    assert_same(fit("plr", data, x="I(g == '10')"), fit("plr", DATA, x="I(g == 'west')"))
    assert np.isfinite(fit("plr", data, x="x1", cluster=[f"{k:03}" for k in DATA.age]).bse["d"])
