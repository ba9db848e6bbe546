import os
import warnings

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import dmlformula as dml

matplotlib.use("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture
def quiet():
    """For a test whose data may rightly raise our warnings, but which is about something else."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dml.DMLWarning)
        yield


@pytest.fixture(scope="session")
def doubleml():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import doubleml
    return doubleml


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
