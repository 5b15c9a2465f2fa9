import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from autotune import DataError, LimitError, folders, load_tensor
from autotune.storage.sources import resolve, sample

ONE_ENTRY = "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 3\n"


@pytest.fixture(autouse=True)
def empty_folder_and_mirror(tmp_path, monkeypatch):
    (tmp_path / "mirror").mkdir()
    monkeypatch.setenv("AUTOTUNE_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def write(path, contents=ONE_ENTRY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents, encoding="utf-8")


@pytest.mark.parametrize("file", ["c-1.5.mtx", "c-1.5.MTX.gz", "c-1.5.tar.gz", "c-1.5.mtx.txt", "c-1.5"])
def test_a_file_is_named_without_its_suffixes(tmp_path, file):
    write(tmp_path / "mine" / file)
    [source] = resolve(f"./mine/{file}")
    assert (source.name, source.group, source.reference) == ("c-1.5", "mine", f"./mine/{file}")


def test_a_folder_gives_its_matrices_unread_and_nothing_else(tmp_path):
    for name in ("b.mtx", "sub/a.tns", "manifest.csv", "suite", "._b.mtx", ".git/c.mtx"):
        write(tmp_path / "data" / name, "unreadable")
    assert [source.reference for source in resolve("data")] == ["data/b.mtx", "data/sub/a.tns"]


def test_the_bundled_folder_and_smoke_mean_the_samples():
    for text in ("smoke", "matrices", folders.bundled("matrices")):
        found = {(source.group, source.name) for source in resolve(text)}
        assert found == {("samples", name) for name in ("unsymmetric", "rectangular", "graph", "tensor3")}


def test_default_samples():
    matrix = sample(2).load()
    assert matrix.shape == (256, 256)
    assert (matrix != matrix.T).nnz
    assert sample(3).load().ndim == 3
    assert sample(4) is None


def test_the_samples_are_what_their_script_writes(tmp_path):
    shutil.copy(folders.bundled("matrices") / "generate.py", tmp_path)
    subprocess.run([sys.executable, "generate.py"], check=True)
    for source in resolve("smoke"):
        [written] = tmp_path.glob(f"{source.name}.*")
        np.testing.assert_array_equal(load_tensor(written).toarray(), source.load().toarray())


def test_a_suite_lists_any_matrix_relative_to_itself(tmp_path):
    write(tmp_path / "suites" / "my 1.mtx")
    write(tmp_path / "suites" / "inner", "graph\n")
    write(
        tmp_path / "suites" / "all.txt",
        '\ufeff# Mine\r\n "my 1.mtx"  # local\r\n\r\ninner\r\ngraph\r\nmesh:1e3',
    )
    sources = resolve("suites/all.txt")
    assert [source.reference for source in sources] == ["suites/my 1.mtx", "graph", "mesh:1e3"]
    assert sources[0].load()[0, 1] == 3


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("graph\nlost.mtx", "Line 2.*lost.mtx.*not the name of a matrix"),
        ("suite", "lists itself"),
        ("# none", "no matrix"),
    ],
)
def test_faulty_suites(tmp_path, contents, cause):
    write(tmp_path / "suite", contents)
    with pytest.raises(DataError, match=cause):
        resolve("suite")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data/nmae.mtx", 'no such file or folder. Did you mean "data/name.mtx"'),
        ("grpah", 'Did you mean "graph"'),
        ("mirror", "no matrix file"),
        ("smoke", "names 4 matrices"),
        ("mseh:100", 'Did you mean "mesh"'),
        ("mesh:many", "whole number"),
        ("mesh:inf", "whole number"),
        ("x" * 5000, "no such file"),
        ("a\0b", "no such file"),
        ("", "name or a path"),
        (None, "name or a path"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_mistakes(tmp_path, text, cause):
    write(tmp_path / "data" / "name.mtx")
    with pytest.raises(DataError, match=cause):
        load_tensor(text)


def test_load_tensor_makes_a_dense_file_sparse():
    np.save("a.npy", np.eye(3))
    assert isinstance(resolve("a.npy")[0].load(), np.ndarray)
    assert load_tensor("a.npy").nnz == 3


@pytest.mark.parametrize("kind", ["elements", "crowded", "pruned", "words", "features"])
def test_a_seeded_matrix_is_sorted_and_has_about_so_many_entries(kind):
    matrix = load_tensor(f"{kind}:1e5")
    assert matrix.has_canonical_format and 0.8e5 < matrix.nnz < 1.2e5
    assert (matrix != load_tensor(f"{kind}:100000")).nnz == 0


@pytest.mark.parametrize("kind", ["mesh", "powerlaw", "uniform"])
def test_generated_matrices_are_seeded_and_of_about_the_size_asked(kind):
    [source] = resolve(f"{kind}:1e5")
    matrix = source.load()
    assert source.group == "generated"
    assert matrix.has_canonical_format
    assert matrix.nnz == pytest.approx(1e5, rel=0.1)
    assert (matrix != pickle.loads(pickle.dumps(source)).load()).nnz == 0
    lengths = np.diff(matrix.indptr)
    assert (lengths.max() > 20 * lengths.mean()) == (kind == "powerlaw")
    assert load_tensor(f"{kind}:1").nnz >= 1


def test_too_large_a_generated_matrix_is_refused():
    with pytest.raises(LimitError, match="number of entries"):
        resolve("uniform:1e12")
