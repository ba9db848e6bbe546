"""Double/debiased machine learning with a formula interface."""

from . import datasets
from .crossfit.crossfit import CrossFit
from .crossfit.requests import mean_of, probability_of
from .data.design import Design
from .errors import (
    ClusterWarning,
    DataError,
    DataWarning,
    DMLError,
    DMLWarning,
    FormulaError,
    IdentificationError,
    LearnerError,
    LearnerWarning,
    OptionError,
    OverlapWarning,
    SmallSampleWarning,
    StabilityWarning,
    WeakInstrumentWarning,
)
from .estimation.estimate import Estimate
from .estimation.solvers import solve_linear, solve_nonlinear
from .learning.base import Job, Learner
from .learning.composite import Best, Stack, with_controls
from .learning.linear import ElasticNet, Lasso, Linear, QuadraticLasso, Ridge, RLasso
from .learning.network import NeuralNet
from .learning.registry import learners, register_learner
from .learning.simple import Known, Mean
from .learning.smooth import KernelRidge
from .learning.trees import Boosting, CausalForest, Forest, Tree
from .models.compare import compare
from .models.custom import estimate
from .models.did.model import did
from .models.did.results import AggregateResults, DiDResults
from .models.dose import dose
from .models.iivm import iivm
from .models.irm import irm
from .models.lp.score import lp
from .models.pliv import pliv
from .models.plpr.score import plpr
from .models.plr import plr
from .models.qte import qte
from .models.rdd.results import RDResults
from .models.rdd.score import rdd
from .models.ssm import ssm
from .report.tables import Table, table
from .results.comparison import Comparison
from .results.doses import DoseResults
from .results.individual import IndividualEffects
from .results.instrumented import IVResults
from .results.policy import Policy
from .results.results import ConditionalResults, Results, load
from .results.sensitivity import Sensitivity
from .version import __version__

__all__ = [
    "AggregateResults",
    "Best",
    "Boosting",
    "CausalForest",
    "ClusterWarning",
    "Comparison",
    "ConditionalResults",
    "CrossFit",
    "DMLError",
    "DMLWarning",
    "DataError",
    "DataWarning",
    "Design",
    "DiDResults",
    "DoseResults",
    "ElasticNet",
    "Estimate",
    "Forest",
    "FormulaError",
    "IVResults",
    "IdentificationError",
    "IndividualEffects",
    "Job",
    "KernelRidge",
    "Known",
    "Lasso",
    "Learner",
    "LearnerError",
    "LearnerWarning",
    "Linear",
    "Mean",
    "NeuralNet",
    "OptionError",
    "OverlapWarning",
    "Policy",
    "QuadraticLasso",
    "RDResults",
    "RLasso",
    "Results",
    "Ridge",
    "Sensitivity",
    "SmallSampleWarning",
    "StabilityWarning",
    "Stack",
    "Table",
    "Tree",
    "WeakInstrumentWarning",
    "__version__",
    "compare",
    "datasets",
    "did",
    "dose",
    "estimate",
    "iivm",
    "irm",
    "learners",
    "load",
    "lp",
    "mean_of",
    "pliv",
    "plpr",
    "plr",
    "probability_of",
    "qte",
    "rdd",
    "register_learner",
    "solve_linear",
    "solve_nonlinear",
    "ssm",
    "table",
    "with_controls",
]
