"""The cache of compiled kernels never changes a result, and never stops a fit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

import dmlformula as dml
from dmlformula.runtime import jit

OUTER = """
from .jit import kernel
from .inner import value

@kernel
def outer():
    return value()
"""
INNER = """
from .jit import kernel

@kernel
def value():
    return {}
"""


@pytest.fixture
def kernels(tmp_path):
    """A package with our way of compiling, and a kernel that calls one in another file."""
    folder = tmp_path / "kernels"
    folder.mkdir()
    shutil.copy(jit.__file__, folder)
    (folder / "outer.py").write_text(OUTER)
    (folder / "inner.py").write_text(INNER.format(1))
    return folder


def run(
    folder, code="from kernels.outer import outer as f; print(f(), len(f.stats.cache_hits))", **more
):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder.parent / "cache")} | more
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder.parent,
        env=settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_change_to_a_called_kernel_or_a_damaged_file_compiles_again(kernels):
    assert [run(kernels), run(kernels)] == [["1", "0"], ["1", "1"]]
    (kernels / "inner.py").write_text(INNER.format(20))
    assert run(kernels) == ["20", "0"]
    for pattern in ("*.nbi", "*.nbc"):
        for path in Path(kernels.parent, "cache").rglob(pattern):
            path.write_bytes(path.read_bytes()[:40])
        assert run(kernels) == ["20", "0"]
    assert run(kernels) == ["20", "1"]


def test_a_full_folder_leaves_no_index_to_older_code(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", disk_full)
    assert jit.kernel(lambda x: x + 1)(1) == 2
    assert list(tmp_path.iterdir())
    assert not list(tmp_path.rglob("*.nbi"))


def test_numbas_switch_for_debugging_changes_nothing(kernels):
    call = "dml.plr('y ~ d | .', dml.datasets.make_plr(p=3), learner='lasso').params.item()"
    printed = run(kernels, f"import dmlformula as dml; print({call})", NUMBA_DISABLE_JIT="1")
    np.testing.assert_allclose(float(printed[0]), eval(call, {"dml": dml}))
