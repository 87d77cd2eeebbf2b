"""Every input container gives the same result, and large ones are not copied."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from kpca import PCA, IncrementalPCA, KernelPCA, StandardScaler, _tables
from reference import assert_same_columns

X = np.random.RandomState(0).poisson([1, 2, 4, 8, 0.2], (80, 5)).astype(float)
NAMES = list("abcde")

each_estimator = pytest.mark.parametrize(
    "estimator",
    [
        PCA(3),
        IncrementalPCA(3),
        KernelPCA(3),
        KernelPCA(3, kernel="rbf", gamma=0.05),
        KernelPCA(3, kernel="rbf", gamma=0.05, n_landmarks=80),
        StandardScaler(with_mean=False),
    ],
    ids=repr,
)


def make_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def make_misaligned(values):
    records = np.zeros(values.shape, dtype=[("flag", "u1"), ("value", "f8")])
    records["value"] = values
    return records["value"]


def make_duplicate_csr(values):
    half = sparse.csr_array(values / 2)
    parts = (np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr)
    return sparse.csr_array(parts, shape=values.shape)


def make_int64_csr(values):
    matrix = sparse.csr_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


CONVERTERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.kron(x, np.ones((2, 3)))[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": make_read_only,
    "misaligned": make_misaligned,
    "big-endian": lambda x: x.astype(">f8"),
    "int64": lambda x: x.astype("i8"),
    "uint8": lambda x: x.astype("u1"),
    "float16": lambda x: x.astype("f2"),
    "object": lambda x: x.astype(object),
    "pandas": lambda x: pd.DataFrame(x, columns=NAMES),
    "pandas mixed": lambda x: pd.DataFrame(x, columns=NAMES).astype({"a": "Int64", "b": "f4"}),
    "polars": lambda x: pl.DataFrame(x, schema=NAMES),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo of integers": lambda x: sparse.coo_array(x.astype(int)),
    "csr with repeats": make_duplicate_csr,
    "csr with long indices": make_int64_csr,
}


def to_dense(values):
    return values.toarray() if sparse.issparse(values) else values


@each_estimator
@pytest.mark.parametrize("form", CONVERTERS.values(), ids=CONVERTERS.keys())
def test_every_container_gives_the_same_scores(estimator, form):
    expected = clone(estimator).fit_transform(X)
    model = clone(estimator)
    for scores in [model.fit_transform(form(X)), model.transform(form(X))]:
        assert scores.dtype == np.float64
        assert_same_columns(to_dense(scores), expected)


@each_estimator
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_float32_stays_float32(estimator, form):
    scores = clone(estimator).fit_transform(form(X.astype("f4")))
    assert scores.dtype == np.float32
    assert_same_columns(to_dense(scores), clone(estimator).fit_transform(X), 1e-3)


@each_estimator
@pytest.mark.parametrize(("library", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_output_frames_have_column_names(estimator, library, frame):
    model = clone(estimator).set_output(transform=library)
    scores = model.fit_transform(CONVERTERS[library](X))
    assert isinstance(scores, frame)
    assert list(model.feature_names_in_) == NAMES
    assert list(scores.columns) == list(model.get_feature_names_out())
    with pytest.raises(ValueError, match="same order"):
        model.transform(CONVERTERS[library](X)[NAMES[::-1]])


def test_refit_on_an_array_clears_feature_names():
    assert not hasattr(PCA().fit(CONVERTERS["pandas"](X)).fit(X), "feature_names_in_")


def test_callers_sparse_matrix_is_not_modified():
    matrix = make_duplicate_csr(X)
    stored = matrix.data.copy()
    PCA(2).fit(matrix)
    StandardScaler(with_mean=False, copy=False).fit_transform(matrix)
    assert_array_equal(matrix.data, stored)


@each_estimator
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((0, 5)), "0 sample"),
        (np.zeros(5), "2D array"),
        (np.zeros((4, 5, 2)), "dim 3"),
        (np.where(np.arange(400).reshape(80, 5) == 37, np.inf, X), "infinity at row 7, column 2"),
        (X.astype(complex), "Complex"),
        ([["1", "x", "3", "4", "5"]], "could not convert|not compatible"),
    ],
    ids=["no rows", "flat", "cube", "infinity", "complex", "text"],
)
def test_bad_input_is_reported(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(rows)
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(X).transform(rows)


def test_corrupt_sparse_matrix_is_rejected():
    matrix = sparse.csr_array(X)
    matrix.indices[-1] = 99
    with pytest.raises(ValueError, match="invalid sparse matrix"):
        PCA(2).fit(matrix)


def measure_numpy_peak(work):
    """Return the result of `work` and NumPy's peak memory, which excludes the core's."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def tall():
    return np.random.RandomState(0).poisson([200, 120, *[3] * 38], (20_000, 40))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_tables, "_MAX_CONVERTED_VALUES", 100_000)
    monkeypatch.setattr(_tables, "_CHUNK_VALUE_COUNT", 40_000)


def create_memory_map(values, directory):
    np.save(directory / "rows.npy", values)
    return np.load(directory / "rows.npy", mmap_mode="r")


STREAMING = [PCA(2), IncrementalPCA(2), KernelPCA(2, kernel="rbf", gamma=1e-4, n_landmarks=100)]


@pytest.mark.parametrize("estimator", [*STREAMING, StandardScaler()], ids=repr)
@pytest.mark.parametrize("form", ["C", "F", "float32", "mapped"])
def test_float_input_is_not_copied(estimator, form, tall, tmp_path):
    rows = tall.astype("f4" if form == "float32" else "f8", order="F" if form == "F" else "C")
    rows = create_memory_map(rows, tmp_path) if form == "mapped" else rows
    _, peak = measure_numpy_peak(lambda: clone(estimator).fit(rows).transform(rows))
    assert peak < rows.nbytes / 4


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("estimator", [*STREAMING, KernelPCA(2), StandardScaler()], ids=repr)
def test_large_integer_memory_map_is_streamed(estimator, tall, tmp_path):
    rows = create_memory_map(tall.astype("u2"), tmp_path)
    model, peak = measure_numpy_peak(lambda: clone(estimator).fit(rows))
    assert peak < 8 * rows.size / 4
    tolerance = 0.02 if getattr(estimator, "n_landmarks", None) else 1e-9
    expected = clone(estimator).fit_transform(tall.astype(float))
    assert_same_columns(model.transform(rows), expected, tolerance)


@pytest.mark.usefixtures("small_chunks")
def test_error_in_a_stream_reports_the_row(tall):
    rows = tall.astype("f2")
    model = PCA(2).fit(rows)
    rows[2500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2500, column 3"):
        PCA(2).fit(rows)
    with pytest.raises(ValueError, match=r"(?s)row 500, column 3.*counted from row 2000"):
        model.transform(rows)


@pytest.mark.parametrize("estimator", [PCA(3), KernelPCA(3, kernel="cosine")], ids=repr)
def test_sparse_input_is_not_densified(estimator):
    small = sparse.random_array((300, 40), density=0.2, rng=0, format="csr")
    wide = sparse.csr_array((small.data, small.indices * 25_000, small.indptr), (300, 1_000_000))
    model = clone(estimator).set_params(max_memory=500e6).fit(wide)
    expected = clone(estimator).fit(small.toarray())
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-8)
    assert_same_columns(model.transform(wide), expected.transform(small.toarray()))
