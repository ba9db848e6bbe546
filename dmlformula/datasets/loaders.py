"""Finding, fetching and reading the data files."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pandas as pd
lazy import pooch

from ..errors import DataError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the checkout's top-level folder inside the package.
SHIPPED = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent / "datasets"


class Remote(NamedTuple):
    """Where a file is published, at a pinned commit, and its SHA-256."""

    url: str
    sha256: str


_GITHUB = "https://raw.githubusercontent.com"
_PAPER = f"{_GITHUB}/VC2015/DMLonGitHub/b91cbf96c01eccd73367fbd6601ecdd7aa78403b"
_BOOK = f"{_GITHUB}/CausalAIBook/MetricsMLNotebooks/bdf652a8cb18b4c85815330300e848ac8b7534c7"
REMOTES = {
    "penn_jae.dat": Remote(
        f"{_PAPER}/penn_jae.dat", "bf209368d6103cd8e54b734d32e23e3c3d7475ebbdecfac83769d36be6c0e71a"
    ),
    "AJR.csv": Remote(
        f"{_BOOK}/data/AJR.csv", "06995d4cf7ec6e7c461e76ef7720cbd8db8b6e80d433b7d1fe66ace5f7d46122"
    ),
}


def _locate(name: str) -> Path:
    """Look in ``DMLFORMULA_DATA``, the shipped folder and the cache; else download, once."""
    remote = REMOTES[name]
    for folder in (Path(os.environ.get("DMLFORMULA_DATA") or SHIPPED), SHIPPED):
        if (path := folder / name).is_file():
            if hashlib.sha256(path.read_bytes()).hexdigest() != remote.sha256:
                raise DataError(
                    f"{path} is not the published file. Fetch it again from {remote.url}"
                )
            return path
    cache = pooch.os_cache("dmlformula")
    try:
        return Path(pooch.retrieve(remote.url, f"sha256:{remote.sha256}", fname=name, path=cache))
    except (OSError, ValueError) as error:
        raise DataError(
            f"`{name}` is not on this machine, and downloading it failed ({type(error).__name__}). "
            f"Fetch {remote.url} and put it in {cache}, or in a folder that the environment "
            "variable DMLFORMULA_DATA names."
        ) from error


def bundle() -> list[Path]:
    """Put the two downloaded files beside the shipped data, so that a wheel carries them."""
    for name in REMOTES:
        if (found := _locate(name)) != SHIPPED / name:
            shutil.copyfile(found, SHIPPED / name)
    return [SHIPPED / name for name in REMOTES]


def load_401ksubs() -> pd.DataFrame:
    """401(k) eligibility and assets of 9,275 households in 1991 (Abadie 2003). Shipped."""
    return pd.read_csv(SHIPPED / "401ksubs.csv")


def load_card() -> pd.DataFrame:
    """Schooling, wages and nearness to a college of 3,010 men (Card 1995). Shipped."""
    return pd.read_csv(SHIPPED / "card.csv")


def load_castle() -> pd.DataFrame:
    """Castle-doctrine laws and homicide in 50 states (Cheng and Hoekstra 2013). Shipped."""
    return pd.read_csv(SHIPPED / "castle.csv")


def load_transfers() -> pd.DataFrame:
    """Cash transfers and political support in Uruguay (Manacorda et al. 2011). Shipped."""
    return pd.read_csv(SHIPPED / "transfers.csv")


def load_mroz() -> pd.DataFrame:
    """The wages of 753 married women, missing for those without work (Mroz 1987). Shipped."""
    return pd.read_csv(SHIPPED / "mroz.csv")


def load_401k() -> pd.DataFrame:
    """The 9,915 households of Chernozhukov et al. (2018). Shipped."""
    # In the order of the paper's own file, for programs that pick columns by position.
    order = "nifa net_tfa tw age inc fsize educ db marr twoearn e401 p401 pira hown"
    return pd.read_csv(SHIPPED / "pension.csv.gz")[order.split()]


def load_bonus(all_arms: bool = False) -> pd.DataFrame:
    """The Pennsylvania reemployment bonus experiment (Bilias 2000). Downloaded on first use.

    Parameters
    ----------
    all_arms : bool
        By default the control arm and arm 4, with ``tg`` as 0/1, as in Chernozhukov et al.
        (2018). If true, all 13,913 claimants, with ``tg`` as the arm's number.
    """
    data = pd.read_csv(_locate("penn_jae.dat"), sep=r"\s+")
    if all_arms:
        return data
    data = data[data["tg"].isin([0, 4])].reset_index(drop=True)
    return data.assign(tg=data["tg"] // 4)


def load_ajr() -> pd.DataFrame:
    """Institutions and income in 64 countries (Acemoglu et al. 2001). Downloaded on first use."""
    return pd.read_csv(_locate("AJR.csv"))
