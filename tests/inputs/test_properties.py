"""What must not matter, and that no input escapes with another kind of error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, assert_same, fit, survey

import dmlformula as dml

pytestmark = pytest.mark.usefixtures("quiet")

DATA = survey(240)
models, seeds = st.sampled_from(MODELS), st.integers(0, 10**6)
# These draw no rows at random.
steady = st.sampled_from(
    ["linear", "lasso", "ridge", "rlasso", "tree", dml.Boosting(subsample=1.0)]
)
learners = st.sampled_from(
    ["auto", "linear", "lasso", "rlasso", "tree", "boosting", dml.Forest(20)]
)


@given(models, steady, seeds, st.integers(2, 6), st.booleans())
def test_row_order_with_given_folds(model, learner, seed, n_folds, clustered):
    data = DATA.assign(c=np.arange(240) % 60, fold=np.arange(240) % 60 % n_folds)
    options = {"learner": learner, "folds": "fold", "cluster": "c" if clustered else None}
    assert_same(
        fit(model, data.sample(frac=1, random_state=seed), **options),
        fit(model, data, **options),
        1e-3,
    )


@given(
    models,
    learners,
    st.permutations(["x1", "x2", "age", "g", "x1:x2"]),
    st.lists(
        st.text("abÄ_ .年", min_size=1).map("v{}v".format), min_size=3, max_size=3, unique=True
    ),
)
def test_the_order_of_terms_and_the_names(model, learner, terms, names):
    renames, x = dict(zip(["x1", "x2", "age"], names, strict=True)), " + ".join(terms)
    for old, new in renames.items():
        x = x.replace(old, f"`{new}`")
    result = fit(model, DATA.rename(columns=renames), x=x, learner=learner)
    assert_same(result, fit(model, DATA, x="x1 + x2 + age + g + x1:x2", learner=learner), 1e-2)


@given(
    models,
    learners,
    st.lists(st.integers(-8, 8), min_size=3, max_size=3),
    st.integers(-(10**9), 10**9),
)
def test_units(model, learner, powers, shift):
    a, b, c = 10.0 ** np.array(powers)
    c = c if model.startswith("pl") else 1
    data = DATA.assign(y=a * (DATA.y + 1000), x1=b * DATA.x1, d=c * DATA.d, age=DATA.age + shift)
    assert_same(
        fit(model, data, learner=learner), fit(model, DATA, learner=learner), 1e-2, scale=a / c
    )


@given(
    models,
    st.lists(
        st.sampled_from(
            ["int8", "uint16", "float32", "Int64", "Float32", "int32[pyarrow]", object, str]
        ),
        min_size=3,
        max_size=3,
    ),
    st.lists(st.integers(0, 5) | st.text(max_size=1), min_size=1, max_size=9),
)
def test_dtypes_and_the_index(model, kinds, labels):
    data = DATA.astype(dict(zip(["d", "z", "age"], kinds, strict=True))).set_axis(
        pd.Index(labels * 240)[:240]
    )
    assert_same(fit(model, data, x="x1 + I(age**3)"), fit(model, DATA, x="x1 + I(age**3)"), 0)


def finite_or_refused(model, formula, data, **options):
    try:
        result = getattr(dml, model)(formula, data, n_rep=1, **options)
    except dml.DMLError:
        return
    assert np.isfinite(result.summary_frame().to_numpy()).all()
    assert (result.bse > 0).all()
    assert result.summary().as_html()


atoms = st.sampled_from(
    [
        *DATA.columns,
        "1",
        "0",
        ".",
        "nope",
        "C(g)",
        "C(age)",
        "log(x1)",
        "I(x1 > 0)",
        "bs(x1, df=4)",
        "poly(age, 2)",
        "scale(g)",
        "C(x2 > 0, Sum)",
        "`x1`",
        "{x1 / d}",
        "'a'",
        "2.5",
    ]
)
parts = st.recursive(
    atoms,
    lambda inner: (
        st.builds(
            "({}{}{})".format,
            inner,
            st.sampled_from([" + ", " + ", " - ", ":", "*", "/", "**", " %in% "]),
            inner,
        )
        | inner.map("{}**2".format)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(models, st.just("y") | parts, st.just("d") | parts, parts, st.just("z") | parts)
def test_generated_formulas(model, y, d, x, z):
    finite_or_refused(
        model, f"{y} ~ {d} | {x}" + f" | {z}" * ("iv" in model), DATA, learner="linear"
    )


@settings(max_examples=300)
@given(
    st.sampled_from(["", "y ~ d | ", "y ~ "]),
    st.lists(
        st.sampled_from([*"ydg12~|+-*:^/.,()[]{}`'%\\ ", "x1", "I(", "C(", "Q(", "in"]), max_size=8
    ),
)
def test_scrambled_formulas(start, symbols):
    finite_or_refused("plr", start + "".join(symbols), DATA, learner="linear")


cells = st.sampled_from(
    [
        0,
        1,
        -1,
        2.5,
        1e-300,
        1e300,
        np.inf,
        np.nan,
        None,
        pd.NA,
        True,
        "a",
        "",
        "1",
        "1,5",
        "yes",
        pd.Timestamp(0),
        b"x",
        (1,),
    ]
)


@settings(max_examples=300)
@given(
    models,
    learners,
    st.sampled_from([0, 1, 3, 6, 12, 30, 240]),
    st.sampled_from([*DATA.columns, "c", "w"]),
    st.lists(cells, min_size=1, max_size=4),
    st.sampled_from([1, 3, 240]),
    st.sampled_from(
        [{}, {"cluster": "c"}, {"weights": "w"}, {"method": "dml1"}, {"cluster": ["c", "age"]}]
    ),
)
def test_generated_frames(model, learner, n, column, values, count, options):
    data = DATA.assign(c=np.arange(240) % 25, w=DATA.age)
    data[column] = pd.Series(
        [*(values * 240)[:count], *data[column][count:]], dtype=object
    ).infer_objects()
    formula = "y ~ d | x1 + x2 + age + g" + " | z" * ("iv" in model)
    finite_or_refused(model, formula, data[:n], learner=learner, **options)
