"""The loaders, with downloads from a server on loopback."""

import functools
import hashlib
import http.server
import threading

import pandas as pd
import pytest
from support import public_file

import dmlformula as dml
from dmlformula.datasets import loaders


def test_the_shipped_data():
    assert set(dml.datasets.load_401k().dtypes.astype(str)) == {"int64", "float64"}
    assert dml.datasets.load_401ksubs().shape == (9275, 11)
    assert dml.datasets.load_castle().query("year == 2010").post.sum() == 21
    # Wooldridge's Introductory Econometrics, Example 15.4.
    controls = "exper + expersq + black + smsa + south + smsa66 + " + " + ".join(
        f"reg66{k}" for k in range(2, 10)
    )
    result = dml.pliv(
        f"lwage ~ educ + {controls} | 1 | nearc4 + {controls}", dml.datasets.load_card()
    )
    assert round(result.params["educ"], 3) == 0.132


def test_the_shipped_401k_data_are_the_papers_file():
    published = pd.read_stata(public_file("sipp1991.dta"))
    pd.testing.assert_frame_equal(
        dml.datasets.load_401k(), published, check_dtype=False, check_exact=True
    )


def test_the_papers_data():
    for name in loaders.REMOTES:
        public_file(name)
    assert len(dml.datasets.load_bonus()) == 5099
    assert set(dml.datasets.load_bonus().tg) == {0, 1}
    assert len(dml.datasets.load_bonus(all_arms=True)) == 13913
    assert len(dml.datasets.load_ajr()) == 64


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A stand-in for AJR.csv on a local server, with empty folders to look in."""
    for name in ("web", "shipped", "cache", "own"):
        (tmp_path / name).mkdir()
    (tmp_path / "web" / "AJR.csv").write_bytes(b"GDP\n7\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/AJR.csv"
        monkeypatch.setattr(
            loaders,
            "REMOTES",
            {"AJR.csv": loaders.Remote(url, hashlib.sha256(b"GDP\n7\n").hexdigest())},
        )
        monkeypatch.setattr(loaders, "SHIPPED", tmp_path / "shipped")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("DMLFORMULA_DATA", str(tmp_path / "own"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path
        server.shutdown()


def test_a_file_is_downloaded_once_and_can_be_bundled(served):
    assert dml.datasets.load_ajr().GDP.tolist() == [7]
    (served / "web" / "AJR.csv").unlink()
    assert dml.datasets.bundle() == dml.datasets.bundle() == [served / "shipped" / "AJR.csv"]
    (served / "cache" / "AJR.csv").unlink()
    assert dml.datasets.load_ajr().GDP.tolist() == [7]


def test_a_failed_or_altered_download_says_which_file_to_put_where(served):
    (served / "web" / "AJR.csv").write_text("GDP\n8\n")
    for _ in range(2):
        with pytest.raises(
            dml.DataError, match=r"Fetch http.*AJR\.csv and put it in .*cache.*DMLFORMULA_DATA"
        ):
            dml.datasets.load_ajr()
        (served / "web" / "AJR.csv").unlink(missing_ok=True)


def test_the_users_folder_comes_first_and_is_checked(served):
    (served / "own" / "AJR.csv").write_text("GDP\n8\n")
    with pytest.raises(dml.DataError, match="not the published file"):
        dml.datasets.load_ajr()
