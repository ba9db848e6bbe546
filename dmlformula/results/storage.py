"""A result as a JSON file: its record, a format version and a checksum, and no rows of data."""

import dataclasses
import hashlib
import json
import math
import os
import re
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ..crossfit.splits import SplitPlan
from ..errors import DataError
from ..estimation.record import (
    Branch,
    Clipping,
    Diagnostic,
    Discontinuity,
    Estimand,
    Method,
    Positions,
    Record,
    Rule,
)
from ..inference.degrees_of_freedom import Joint, Noise
from ..inference.instruments import Instruments

FORMAT = "dmlformula results"
VERSION = 3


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
        version not in range(1, VERSION + 1)
        or not isinstance(body, dict)
        or document.get("sha256") != _checksum(body)
    ):
        raise DataError(f"{path} is damaged: its content does not match its checksum.")
    return _record(body if version == VERSION else _migrated(body))


def _migrated(body: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 held how a fit was made only as the lines of its summary."""
    lines, axes = body.pop("facts"), body.pop("axes")
    words, learner = lines.pop("Estimand"), lines.pop("Learner")
    by_role = re.findall(r"(?:^|; )(outcome|treatment|instrument): ([^;]+)", learner)
    effects = re.findall(r"(?:^|, )(.+?) \(([\d,]+) levels\)", lines.pop("Fixed effects", ""))
    method = {
        "learners": dict(by_role) or {"outcome": learner},
        "splits": ["none" if lines["Cross-fitting"].startswith("none") else "given", 0, 0],
        "weights": lines.pop("Weights", ""),
        "fixed_effects": {
            re.sub(r"C\((\w+)\)", r"\1", name): int(count.replace(",", ""))
            for name, count in effects
        },
    }
    axis = next((name for name in axes if name[0].isupper()), "")
    kinds = {
        "averages": "Overall" in lines,
        "cells": "pre" in axes,
        "curve": ", as a function of " in words,
        "instrumented": body["first_stages"],
    }
    return body | {
        "estimand": [body["estimand"], words],
        "method": method,
        "positions": [axis, *(axes.get(name, []) for name in (axis, "pre", "block"))],
        "kind": next((kind for kind, holds in kinds.items() if holds), "estimates"),
        "overall": body.get("overall") and _migrated(body["overall"]),
        "saved_lines": lines,
    }


def _record(body: dict[str, Any]) -> Record:
    method = body["method"] | {"splits": SplitPlan(*body["method"]["splits"])}
    if method.get("clipping"):
        method["clipping"] = Clipping(*method["clipping"])
    body["method"], body["estimand"] = Method(**method), Estimand(*body["estimand"])
    body["positions"] = Positions(*body["positions"])
    for name in ("overall", "curve"):
        if body.get(name):
            body[name] = _record(body[name])
    if body.get("discontinuity"):
        body["discontinuity"] = Discontinuity(*body["discontinuity"])
    if body.get("rule"):
        treatment, arms, nodes = body["rule"]
        body["rule"] = Rule(treatment, arms, [Branch(*node) for node in nodes])
    for name, kind in (("noise", Noise), ("joint", Joint)):
        if body.get(name):
            body[name] = kind(*map(_numbers, body[name]))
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
    if value is None:
        return None
    return np.array(value, dtype=float) if isinstance(value, list) else float(value)


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
