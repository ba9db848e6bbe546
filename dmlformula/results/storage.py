"""A result as a JSON file: its record, a format version and a checksum, and no rows of data."""

import dataclasses
import hashlib
import json
import math
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..estimation.record import Diagnostic, Record
from ..inference.instruments import Instruments
from ..inference.joint import Joint

FORMAT = "dmlformula results"
VERSION = 2


def write(record: Record, path: str | os.PathLike[str]) -> None:
    """Write a record so that the path holds either its old content or all of the new."""
    body = _plain(record)
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(body), "results": body}
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with scratch.open("x", encoding="utf-8") as file:
            json.dump(document, file, indent=1, allow_nan=False)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Record:
    """Read a record, or say that the file is foreign, damaged or too new."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a saved result: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a result saved by dmlformula.")
    version, body = document.get("version"), document.get("results")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"{path} was saved by a newer dmlformula, in format version {version}; this one reads "
            f"up to version {VERSION}. Upgrade the package."
        )
    if (
        version not in (1, VERSION)
        or not isinstance(body, dict)
        or document.get("sha256") != _checksum(body)
    ):
        raise DataError(f"{path} is damaged: its content does not match its checksum.")
    return _record(_from_version_1(body) if version == 1 else body)


def _from_version_1(body: dict[str, Any]) -> dict[str, Any]:
    """Version 1 told the kind of result only in its summary, and had no further fields."""
    if "Overall" in body["facts"]:
        return body | {"kind": "averages"}
    return body | {
        "kind": "curve" if ", as a function of " in body["facts"]["Estimand"] else "estimates"
    }


def _record(body: dict[str, Any]) -> Record:
    if body.get("overall"):
        body["overall"] = _record(body["overall"])
    if body.get("joint"):
        body["joint"] = Joint(*map(_numbers, body["joint"]))
    stages = [{name: _numbers(x) for name, x in stage.items()} for stage in body["first_stages"]]
    body |= {name: _numbers(body[name]) for name in ("split_params", "split_covariances", "df")}
    body["diagnostics"] = [
        Diagnostic._make([*r[:3], *map(float, r[3:])]) for r in body["diagnostics"]
    ]
    body["first_stages"] = [Instruments(**stage) for stage in stages]
    return Record(**body)


def _plain(value: Any) -> Any:
    """JSON's own types; it has no NaN or infinity, so those become text."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _numbers(value: Any) -> Any:
    return np.array(value, dtype=float) if isinstance(value, list) else float(value)


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
