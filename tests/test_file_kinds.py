"""An ordinary file is read, or refused for its true cause."""

import gzip
import io
import lzma
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from scipy import sparse

from autotune import DataError, KernelError, LimitError, limits, load_kernel, load_tensor
from autotune.storage.sources import resolve

MATRIX = [[1.5, 0, 0], [0, 0, 0], [0, 7, -250]]
MTX = b"%%MatrixMarket matrix coordinate real general\n3 3 3\n1 1 1.5\n3 2 7\n3 3 -250\n"
LIBSVM = b"+1 1:1.5\n-1\n2.5 2:7 3:-2.5e2\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, contents, **options):
        (tmp_path / name).write_bytes(contents)
        return load_tensor(tmp_path / name, **options)

    return write_and_load


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, method)
    return stream.getvalue()


def tarred(contents):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a/a.mtx")
        member.size = len(contents)
        archive.addfile(member, io.BytesIO(contents))
    return lzma.compress(stream.getvalue())


def saved(save, value):
    save(stream := io.BytesIO(), value)
    return stream.getvalue()


def encrypted():
    contents = bytearray(zipped({"a.mtx": MTX}))
    contents[contents.index(b"PK\1\2") + 8] |= 1
    return bytes(contents)


READ = {
    "float.mtx": MTX.replace(b"real", b"float"),
    "a.mtx.xz": lzma.compress(MTX),
    "a.xz": lzma.compress(MTX),
    "a.tar.xz": tarred(MTX),
    "a.txz": tarred(MTX),
    "a.zip": zipped({"a.mtx": MTX, "readme.html": b"", "__MACOSX/._a.mtx": b"\0"}),
    "a.mtx.ZIP": zipped({"a.mtx.gz": gzip.compress(MTX, mtime=0)}, zipfile.ZIP_STORED),
    "windows.zip": zipped({"a\\a.mtx": MTX, "a\\a_b.mtx": b""}, zipfile.ZIP_LZMA),
    "a.svm": LIBSVM,
    "a9a": LIBSVM,
    "a9a.t.xz": lzma.compress(LIBSVM),
    "zero-based.txt": b"# Column indices are zero-based\n1 0:1.5\n0 \n1 1:7 2:-250\n",
    "ranking.dat": b"3 qid:1 1:1.5 # first\r\n2 qid:1\r\n\r\n1 qid:2\t3:-250\t2:7.",
    "labels.libsvm": b"1,2 1:1.5\n3\n 2:7 3:-250\n",
    "unlabelled": b" 1:1.5\n3\n1,2 2:7 3:-250\n",
    "exponent.txt": LIBSVM.replace(b"+1", b"1E5"),
    "libsvm.zip": zipped({"a9a": LIBSVM, "readme": b"12:30 lunch"}),
    "text.zip": zipped({"a.txt": MTX}),
    "packed.zip": zipped({"a9a.xz": lzma.compress(LIBSVM)}),
    "by-suffix.zip": zipped({"a.mtx": MTX, "a9a": b"1 1:1"}),
}


@pytest.mark.parametrize("name", READ)
def test_read(load, name):
    assert load(name, READ[name]).toarray().tolist() == MATRIX


def test_libsvm_keeps_integers_exact(load):
    assert load("a.svm", b"1 1:%d\n" % (2**60 + 1), dtype="i64").data.tolist() == [2**60 + 1]


REFUSED = {
    "sparse.npy": (saved(np.save, sparse.csr_array(MATRIX)), "pickled.*save_npz"),
    "sparse.npz": (saved(np.savez, sparse.csr_array(MATRIX)), "pickled.*save_npz"),
    "cut.mtx.xz": (lzma.compress(MTX)[:-20], "damaged"),
    "cut.zip": (zipped({"a.mtx": MTX})[:-20], "damaged"),
    "two.zip": (zipped({"a.mtx": MTX, "b.mtx": MTX}), "a.mtx, b.mtx"),
    "edges.zip": (zipped({"a.edges": b"1 2"}), "no matrix file, only a.edges"),
    "secret.zip": (encrypted(), "a.mtx is encrypted"),
    "a.mtx.zst": (b"\x28\xb5\x2f\xfd\0", "packed with zstd"),
    "a.mtx": (b"7z\xbc\xaf\x27\x1c", "packed with 7-Zip"),
    "comma.svm": (b"1 1:2\n1 1:2,5\n", 'Line 2 has "1:2,5"'),
    "cut.svm": (b"1 1:2\n1 1:2 3:", 'Line 2 has "3:"'),
    "labels.svm": (b"1\n0\n", "no entries"),
    "names.csv": (b"alice,bob\n", "no known matrix format"),
    "dimacs.gr": (b"p sp 2 1\na 1 2 5\n", "no known matrix format"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(load, name, monkeypatch):
    monkeypatch.delattr(pickle, "load")
    contents, cause = REFUSED[name]
    with pytest.raises(DataError, match=cause):
        load(name, contents)


@pytest.mark.parametrize("contents", [b"cat 1:1\n", b"a b\n", b"<html>\n", b"graph\nlost.mtx\n", b"\0\1"])
def test_a_file_that_exists_is_not_called_missing(load, contents):
    with pytest.raises(DataError, match=r"data\.txt") as refusal:
        load("data.txt", contents)
    assert "no such file" not in str(refusal.value)


LARGE = MTX + b"\n" * 10**5


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.mtx.xz", lzma.compress(LARGE)),
        ("a.zip", zipped({"a.mtx": LARGE})),
        ("a.zip", zipped({"a.mtx.xz": lzma.compress(LARGE)})),
    ],
    ids=["xz", "zip", "xz in zip"],
)
def test_the_unpacked_size_is_limited(load, monkeypatch, name, contents):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10**4)
    with pytest.raises(LimitError, match="unpacked size"):
        load(name, contents)


def test_a_folder_passes_over_a_zip_of_other_files(tmp_path):
    (tmp_path / "a.mtx.zip").write_bytes(zipped({"a.mtx": MTX}))
    (tmp_path / "b.mtx.xz").write_bytes(lzma.compress(MTX))
    (tmp_path / "code.zip").write_bytes(zipped({"main.c": b""}))
    assert [source.name for source in resolve(tmp_path)] == ["a", "b"]


def test_a_kernel_that_is_no_file_is_not_called_missing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.toml")
    for path in (pipe, tmp_path):
        with pytest.raises(KernelError, match="a folder, a pipe or a device"):
            load_kernel(path)
