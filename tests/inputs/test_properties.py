"""What must not matter, and that no input escapes with another kind of error."""

from collections import Counter
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, note, settings
from hypothesis import strategies as st
from support import MODELS, PANEL_MODELS, assert_same, each_model, fit, frame_for, keys, survey

import dmlformula as dml

pytestmark = pytest.mark.usefixtures("quiet")

DATA = survey(240)
every_model, few = each_model(240), settings(max_examples=6)
FRAMES = {model: frame_for(model, 240) for model in MODELS}
seeds = st.integers(0, 10**6)
# These draw no rows at random.
steady = st.sampled_from(
    ["linear", "lasso", "ridge", "rlasso", "tree", dml.Boosting(subsample=1.0)]
)
learners = st.sampled_from(
    ["auto", "linear", "lasso", "rlasso", "tree", "boosting", dml.Forest(20)]
)


@every_model
@few
@given(steady, seeds, st.integers(2, 6), st.booleans())
def test_row_order_with_given_folds(model, data, learner, seed, n_folds, clustered):
    n_folds = max(n_folds, 3) if model == "qte" else n_folds  # It needs three.
    data = data.assign(c=np.arange(240) % 60, fold=np.arange(240) % 60 % n_folds)
    options = {"learner": learner, "folds": "fold", "cluster": "c" if clustered else None}
    assert_same(
        fit(model, data.sample(frac=1, random_state=seed), **options),
        fit(model, data, **options),
        1e-3,
    )


@every_model
@few
@given(
    learners,
    st.permutations(["x1", "x2", "age", "g", "x1:x2"]),
    st.lists(
        st.text("abÄ_ .年", min_size=1).map("v{}v".format), min_size=3, max_size=3, unique=True
    ),
)
def test_the_order_of_terms_and_the_names(model, data, learner, terms, names):
    renames, x = dict(zip(["x1", "x2", "age"], names, strict=True)), " + ".join(terms)
    for old, new in renames.items():
        x = x.replace(old, f"`{new}`")
    result = fit(model, data.rename(columns=renames), x=x, learner=learner)
    assert_same(result, fit(model, data, x="x1 + x2 + age + g + x1:x2", learner=learner), 1e-2)


@every_model
@few
@given(
    learners,
    st.lists(st.integers(-8, 8), min_size=3, max_size=3),
    st.integers(-(10**9), 10**9),
)
@example(learner="tree", powers=[0, 0, 1], shift=0)  # Rounding must not change the folds.
def test_units(model, data, learner, powers, shift):
    a, b, c = 10.0 ** np.array(powers)
    c = c if model.startswith("pl") else 1
    awkward = data.assign(y=a * (data.y + 1000), x1=b * data.x1, d=c * data.d, age=data.age + shift)
    assert_same(
        fit(model, awkward, learner=learner), fit(model, data, learner=learner), 1e-2, scale=a / c
    )


@every_model
@few
@given(
    st.lists(
        st.sampled_from(
            ["int8", "uint16", "float32", "Int64", "Float32", "int32[pyarrow]", object, str]
        ),
        min_size=3,
        max_size=3,
    ),
    st.lists(st.integers(0, 5) | st.text(max_size=1), min_size=1, max_size=9),
)
def test_dtypes_and_the_index(model, data, kinds, labels):
    awkward = data.astype(dict(zip(["d", "z", "age"], kinds, strict=True))).set_axis(
        pd.Index(labels * 240)[:240]
    )
    assert_same(fit(model, awkward, x="x1 + I(age**3)"), fit(model, data, x="x1 + I(age**3)"), 0)


def model_for(*inputs, among=MODELS):
    """A model by a hash of the inputs. One drawn with them would get runs of like inputs."""
    model = among[crc32(repr(inputs).encode()) % len(among)]
    note(f"model={model!r}")
    return model


class Tally:
    """Fits that are either finite or refused, and by model how many were not refused."""

    def __init__(self):
        self.tried, self.fitted = Counter(), Counter()

    def finite_or_refused(self, model, formula, data, **options):
        self.tried[model] += 1
        try:
            result = getattr(dml, model)(formula, data, n_rep=1, **keys(model), **options)
        except dml.DMLError:
            return
        assert np.isfinite(result.summary_frame().to_numpy()).all()
        assert (result.bse > 0).all()
        assert result.summary().as_html()
        self.fitted[model] += 1

    def assert_fitted(self, share, models=MODELS):
        """Refusing everything is no way to pass."""
        for model in models:
            fitted, tried = self.fitted[model], self.tried[model]
            assert fitted > share * tried, f"`{model}` fitted only {fitted} of {tried} inputs"


CONTROLS = ["x1", "x2", "age", "g", "C(g)", "I(x1 > 0)", "bs(x1, df=4)", "poly(age, 2)"]
CONTROLS += ["C(x2 > 0, Sum)", "`x1`"]
OTHERS = [*"ydz10.", "nope", "C(age)", "log(x1)", "scale(g)", "{x1 / d}", "'a'", "2.5"]
operators = st.sampled_from([" + ", " + ", " - ", ":", "*", "/", "**", " %in% "])
parts = st.recursive(
    st.sampled_from(CONTROLS + OTHERS),
    lambda inner: st.builds("({}{}{})".format, inner, operators, inner) | inner.map("{}**2".format),
    max_leaves=4,
)
sound_parts = st.recursive(
    st.sampled_from(CONTROLS),
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+:*/"), inner),
    max_leaves=3,
)


def test_generated_formulas():
    tally = Tally()

    # Few of all formulas are valid, so many of these keep the plain roles or sound controls.
    @settings(max_examples=500)
    @given(
        sound_parts | parts,
        st.lists(st.tuples(st.sampled_from("ydz"), parts), max_size=3) | st.just([]),
    )
    def run(x, roles):
        model = model_for(x, roles)
        y, d, z = (dict(roles).get(role, role) for role in "ydz")
        formula = f"{y} ~ {d} | {x}" + f" | {z}" * ("iv" in model)
        tally.finite_or_refused(model, formula, FRAMES[model], learner="linear")

    run()
    tally.assert_fitted(0.1)  # About 0.35 are.


symbols = st.sampled_from([*"ydg12~|+-*:^/.,()[]{}`'%\\ ", "x1", "I(", "C(", "Q(", "in"])
scrambled = st.builds(
    lambda start, rest: start + "".join(rest),
    st.sampled_from(["", "y ~ d | ", "y ~ "]),
    st.lists(symbols, max_size=8),
)
# A sound formula, with a token or two put in, changed or left out.
TOKENS = ["y", "~", "d", "|", "x1", "+", "C(", "g", ")", "*", "I(", "x2", "/", "age", ")", "-", "1"]
slipped = st.builds(
    lambda at, new, gone: " ".join([*TOKENS[:at], *new, *TOKENS[at + gone :]]),
    st.integers(0, len(TOKENS)),
    st.lists(symbols, max_size=1),
    st.integers(0, 2),
)


def test_scrambled_formulas():
    tally = Tally()

    # Every model has the same parser.
    @settings(max_examples=500)
    @given(scrambled | slipped)
    def run(formula):
        tally.finite_or_refused("plr", formula, DATA, learner="linear")

    run()
    tally.assert_fitted(0.025, ["plr"])  # About 0.06 are.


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


def test_generated_frames():
    tally = Tally()

    @settings(max_examples=300)
    @given(
        learners,
        st.sampled_from([0, 1, 3, 6, 12, 30]) | st.sampled_from([120, 240]),
        st.sampled_from([*FRAMES["did"].columns, "c", "w"]),
        st.lists(cells, min_size=1, max_size=4),
        st.sampled_from([1, 3, 240]),
        st.sampled_from(
            [{}, {"cluster": "c"}, {"weights": "w"}, {"method": "dml1"}, {"cluster": ["c", "age"]}]
        ),
    )
    def run(learner, n, column, values, count, options):
        among = PANEL_MODELS if column in ("unit", "time") else MODELS
        model = model_for(learner, n, column, values, count, options, among=among)
        data = FRAMES[model].assign(c=np.arange(240) % 30, w=lambda f: f.age)
        if model in PANEL_MODELS:  # The first rows must hold more than one period.
            data = data.sort_values(["unit", "time"], ignore_index=True)
        data[column] = pd.Series(
            [*(values * 240)[:count], *data[column][count:]], dtype=object
        ).infer_objects()
        formula = "y ~ d | x1 + x2 + age + g" + " | z" * ("iv" in model)
        tally.finite_or_refused(model, formula, data[:n], learner=learner, **options)

    run()
    tally.assert_fitted(0.1)  # About 0.35 are.
