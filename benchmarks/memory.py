"""The peak memory of `operator` and of `load_tensor`, over the matrix's size, at fifty million entries."""

import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import common
import numpy as np
import scipy.io
from scipy import sparse

import autotune

_MATRICES = ("mesh:5e7", "stencil:5e7", "powerlaw:5e7")


def _matrices() -> Iterator[tuple[str, Any]]:
    return ((name, autotune.load_tensor(name)) for name in common.matrices(_MATRICES))


def _share(case: str, call: Any, a: Any) -> float:
    share = common.peak_bytes(call) / (a.data.nbytes + a.indices.nbytes + a.indptr.nbytes)
    click.echo(f"{case}: {share:.2f}", err=True)
    return share


def _until_restored(a: Any) -> None:
    op, x = autotune.operator(a), np.ones(a.shape[1])
    while op @ x is not None and "SciPy's" in op.schedules.values():
        pass


def operator() -> None:
    shares = {name: _share(name, partial(_until_restored, a), a) for name, a in _matrices()}
    common.summary("operator, until it has re-stored the matrix", shares, "at most 2.5", max)


def loading() -> None:
    shares = {}
    for name, a in _matrices():
        with tempfile.TemporaryDirectory() as scratch:
            scipy.io.mmwrite(text := Path(scratch, "matrix.mtx"), a.tocsc())
            sparse.save_npz(archive := Path(scratch, "matrix.npz"), a, compressed=False)
            with tarfile.open(packed := Path(scratch, "matrix.tgz"), "w:gz", compresslevel=1) as tar:
                tar.add(text, "matrix/matrix.mtx")
            for source in (text, packed, archive, name):
                case = f"{name}{Path(source).suffix}"
                shares[case] = _share(case, partial(autotune.load_tensor, source), a)
    common.summary("load_tensor", shares, "at most 2.5", max)


if __name__ == "__main__":
    common.command([operator, loading], __doc__)()
