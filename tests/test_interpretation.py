"""Correlations, contributions, squared cosines and tables, against R and plain references."""

import io
import shlex
import subprocess
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_circles

import kpca
from kpca import PCA, IncrementalPCA, KernelPCA

ROWS = np.random.RandomState(0).rand(120, 4) @ np.random.RandomState(1).rand(4, 4)
RINGS = make_circles(3000, factor=0.3, noise=0.1, random_state=0)[0] * [1, 0.7]
WINE_PATH = Path(__file__).parents[1] / "data" / "wine.csv"
WINE = pd.read_csv(WINE_PATH)
PLANE = ["PC1", "PC2"]
CONTRIBUTIONS = ["contribution_PC1", "contribution_PC2"]


def correlate(scores, columns):
    return np.corrcoef(scores.T, columns.T)[: scores.shape[1], scores.shape[1] :]


@pytest.fixture
def run_kpca(command, tmp_path, monkeypatch):
    """Runs `kpca SUBCOMMAND path flags` in a temporary directory; returns the process."""
    monkeypatch.chdir(tmp_path)

    def run(subcommand, path, flags, status=0):
        arguments = [command, subcommand, path, *shlex.split(flags)]
        process = subprocess.run(arguments, capture_output=True, encoding="utf-8")
        assert process.returncode == status, process.stderr
        return process

    return run


@pytest.fixture(params=["python", "command"])
def analyze(request, public_data, run_kpca):
    """Returns the eigenvalue, loadings and row tables of a standardized PCA of a public file."""

    def run(name, count, supplementary=(), rotation=None):
        if request.param == "command":
            flags = f"--standardize -k {count} --diagnostics -o result.xlsx"
            flags += "".join(f" --supplementary {column}" for column in supplementary)
            run_kpca("pca", public_data / name, flags + f" --rotation {rotation}" * bool(rotation))
            sheets = pd.read_excel("result.xlsx", sheet_name=None, index_col=0)
            assert list(sheets) == ["Scores", "Eigenvalues", "Loadings"]
            return sheets["Eigenvalues"], sheets["Loadings"], sheets["Scores"]
        table = pd.read_csv(public_data / name, index_col=0).select_dtypes("number")
        X = table.drop(columns=list(supplementary))
        model = PCA(count, standardize=True, rotation=rotation).fit(X)
        extra = (X, table[list(supplementary)]) if supplementary else ()
        squares = model.transform(X) ** 2
        rows = pd.DataFrame(
            np.c_[model.get_squared_cosines(X)[:, :2], (squares / squares.sum(axis=0))[:, :2]],
            columns=["cos2_PC1", "cos2_PC2", *CONTRIBUTIONS],
        )
        return model.get_eigenvalue_table(), model.get_loadings_table(*extra), rows

    return run


def test_decathlon_matches_factominer(analyze):
    eigenvalues, loadings, rows = analyze("decathlon.csv", 3, ["Rank", "Points"])
    assert_allclose(eigenvalues["eigenvalue"], [3.2719055, 1.7371310, 1.4049167], atol=1e-7)
    assert_allclose(
        eigenvalues["cumulative_ratio"], [0.32719055, 0.50090365, 0.64139532], atol=1e-8
    )
    correlations = loadings[PLANE] * np.sign(loadings.loc["Discus", PLANE])
    expected = [
        [-0.7747198, 0.1871420],
        [0.5524665, 0.6063134],
        [-0.6705104, 0.0513981],
        [0.9561543, -0.0165161],
    ]
    assert_allclose(correlations.loc[["100m", "Discus", "Rank", "Points"]], expected, atol=1e-7)
    percentages = 100 * loadings.loc[["100m", "Discus"], CONTRIBUTIONS]
    assert_allclose(percentages, [[18.343770, 2.01609], [9.328486, 21.16225]], atol=1e-5)
    assert loadings.loc[["Rank", "Points"], CONTRIBUTIONS].isna().all(axis=None)
    assert_allclose(rows[["cos2_PC1", "cos2_PC2"]].iloc[0], [0.1116789, 0.1061026], atol=1e-7)
    assert_allclose(100 * rows[CONTRIBUTIONS].iloc[0], [0.4671511, 0.8359506], atol=1e-7)


def test_usarrests_matches_prcomp(analyze):
    deviations = np.sqrt(analyze("USArrests.csv", 4)[0]["eigenvalue"])
    assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=1e-7)


def test_varimax_matches_r(analyze):
    sums, loadings, _ = analyze("USArrests.csv", 2, rotation="varimax")
    assert_allclose(sums["eigenvalue"], [2.261153, 1.208853], atol=1e-6)
    expected = [[0.9389894, -0.0606671], [0.0717248, 0.9699462]]
    assert_allclose(loadings.loc[["Murder", "UrbanPop"], PLANE], expected, atol=1e-7)
    sums, _, _ = analyze("decathlon.csv", 4, ["Rank", "Points"], "varimax")
    assert_allclose(sums["eigenvalue"], [2.751580, 2.162445, 1.339513, 1.217266], atol=1e-6)


def test_tablet_spectra_match_prcomp(public_data, run_kpca):
    path, expected = public_data / "tablet-spectra.csv", [21.8835, 10.9748, 3.60075, 3.27081]
    run_kpca("pca", path, "--standardize -k 4 --eigenvalues table.csv")
    model = PCA(4, standardize=True).fit(pd.read_csv(path, header=None, index_col=0))
    for table in (pd.read_csv("table.csv"), model.get_eigenvalue_table()):
        assert_allclose(np.sqrt(table["eigenvalue"]), expected, rtol=5e-6)


def test_weighted_decathlon_table_matches_factominer(public_data, run_kpca):
    X = pd.read_csv(public_data / "decathlon.csv", index_col=0).iloc[:, :10]
    weights = 1 + np.arange(len(X)) % 3
    X.assign(weight=weights).to_csv("weighted.csv")
    run_kpca("pca", "weighted.csv", "--standardize --weights weight --eigenvalues table.csv")
    model = PCA(2, standardize=True).fit(X, sample_weight=weights / 7)
    for table in (pd.read_csv("table.csv"), model.get_eigenvalue_table()):
        assert_allclose(table["eigenvalue"], [3.029425, 1.902799], atol=1e-6)


def test_summary_names_the_correlation_matrix(public_data, run_kpca):
    summary = run_kpca("pca", public_data / "USArrests.csv", "--standardize").stderr
    assert "eigenvalues of the correlation matrix" in summary
    assert "PC2   24.7%  0.989765" in summary


@pytest.mark.parametrize(
    "model",
    [
        PCA(3),
        PCA(3, standardize=True, whiten=True),
        IncrementalPCA(3, batch_size=25),
        KernelPCA(3),
        KernelPCA(3, kernel="rbf", standardize=True),
        KernelPCA(3, kernel="cosine"),
        KernelPCA(3, kernel="poly", n_landmarks=20),
    ],
    ids=repr,
)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_correlations_are_those_of_the_training_scores(model, convert):
    model = clone(model).fit(convert(ROWS))
    expected = correlate(model.transform(ROWS), ROWS)
    assert_allclose(model.correlations_, expected, atol=1e-10)
    assert_allclose(model.get_correlations(convert(ROWS), convert(ROWS)), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("landmark_count", "convert", "solver"),
    [
        (None, np.asarray, "cholesky"),
        (50, np.asarray, "landmarks"),
        (50, sparse.csr_array, "landmarks"),
        (50, lambda X: da.from_array(X, chunks=(700, 2)), "landmarks"),
    ],
)
def test_models_that_store_a_sample_keep_exact_correlations(
    landmark_count, convert, solver, tmp_path
):
    X = RINGS[RINGS[:, 0].argsort()] + [0, 1e6]
    model = KernelPCA(3, kernel="rbf", gamma=0.5, n_landmarks=landmark_count).fit(convert(X))
    assert model.fit_report_.solver == solver
    model.save(tmp_path / "model.kpca")
    expected = correlate(model.transform(X), X)
    assert_allclose(kpca.load(tmp_path / "model.kpca").correlations_, expected, atol=1e-9)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize(
    ("model", "row_count"),
    [
        (PCA(2, standardize=True, rotation="promax"), 100),
        (KernelPCA(2, kernel="rbf"), 100),
        (KernelPCA(2, kernel="cosine"), 100),
        (KernelPCA(2, kernel="rbf", n_landmarks=20), 100),
        (KernelPCA(2, kernel="rbf", n_landmarks=20), 800),
    ],
    ids=repr,
)
def test_weights_count_as_repeated_rows(model, row_count, scale, center):
    X, counts = RINGS[:row_count] + np.array([0.5, 1]), np.arange(row_count) % 4
    model = clone(model).set_params(center=center).fit(X, sample_weight=scale * counts)
    repeated = X.repeat(counts, axis=0)
    expected = correlate(model.transform(repeated), repeated)
    assert_allclose(model.correlations_, expected, atol=1e-8)
    gaps = np.where(counts[:, None] == 0, np.nan, X)
    assert_allclose(model.get_correlations(X, gaps, scale * counts), expected, atol=1e-8)
    if row_count == 100:
        assert_allclose(model.column_contributions_, model._compute_effects(repeated)[0])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("shape", "count"), [((3000, 400), 2), ((1500, 500), 20)])
def test_column_of_tiny_scale_has_accurate_correlations(shape, count, dtype):
    random = np.random.RandomState(0)
    X = 3 * random.randn(shape[0], count) @ random.randn(count, shape[1]) + random.randn(*shape)
    X[:, [0, 200]] *= 1e-9
    X = X.astype(dtype)
    model = PCA(count).fit(X)
    expected = correlate(model.transform(X.astype(float)), X)
    # The rounding of a unit axis, 1e-15, is divided by the column's scale.
    assert_allclose(model.correlations_, expected, atol=1e-4 if dtype == "f4" else 1e-6)


def test_version_1_files_have_the_statistics_that_their_rows_allow():
    directory = Path(__file__).parents[1] / "crates/kpca/tests/files"
    X = 2 + np.sin(np.outer(np.arange(24), 0.7 + np.arange(3)))
    for name in ("pca", "linear", "rbf", "cholesky", "landmarks"):
        model = kpca.load(directory / "v1" / f"{name}.kpca")
        assert_allclose(model.correlations_, correlate(model.transform(X), X), atol=1e-9)
        assert_allclose(model.column_contributions_.sum(axis=1), 1)


def test_model_without_rows_or_correlations_gives_advice_that_works():
    X = sparse.random(
        600, 40_000, density=1e-3, format="csr", random_state=np.random.default_rng(0)
    )
    model = KernelPCA(2, kernel="cosine", n_landmarks=20).fit(X)
    with pytest.raises(ValueError, match=r"get_correlations\(X, X\)"):
        model.get_loadings_table()
    columns = np.unique(X[0].indices)
    expected = correlate(model.transform(X), X[:, columns].toarray())
    assert_allclose(model.get_correlations(X, X)[:, columns], expected, atol=1e-12)


def test_constant_columns_and_null_components_have_zero_correlation():
    X = np.c_[ROWS[:, :2], ROWS[:, :2].sum(axis=1), np.full(120, 1700000000.1)]
    model = PCA().fit(X)
    for correlations in (model.correlations_, model.get_correlations(X, X)):
        assert not correlations[2:].any()
        assert not correlations[:, 3].any()
        assert_allclose(correlations[:2, :3], correlate(model.transform(X)[:, :2], X[:, :3]))


def test_supplementary_cells_are_dropped_pairwise_in_every_chunk():
    random = np.random.RandomState(0)
    X = np.sort(random.randn(150_000, 2), axis=0) + random.randn(150_000, 2)
    columns = pd.DataFrame(X @ random.randn(2, 3) + random.randn(150_000, 3) + 1e6)
    columns.iloc[70_000:140_000:2, 0] = columns.iloc[:66_000, 1] = np.nan
    model = PCA().fit(X)
    expected = [columns.corrwith(pd.Series(scores)) for scores in model.transform(X).T]
    assert_allclose(model.get_correlations(X, columns), expected, atol=1e-9)
    assert_allclose(model.get_correlations(X, columns[0]), np.array(expected)[:, :1], atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid", "cosine", "chi2"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_contributions_and_arrows_follow_the_gradients(kernel):
    model = KernelPCA(3, kernel=kernel).fit(ROWS)
    steps = 1e-5 * np.eye(4)
    gradients = np.stack([model.transform(ROWS + h) - model.transform(ROWS - h) for h in steps], 2)
    squares = (gradients**2).sum(axis=0)
    assert_allclose(model.column_contributions_, squares / squares.sum(1)[:, None], atol=1e-6)
    if kernel != "linear":
        expected = gradients.mean(axis=0) / np.sqrt(squares.sum(axis=0).max() / len(ROWS))
        assert_allclose(model._compute_effects(None)[1], expected, atol=1e-6)


def test_kernel_squared_cosines_use_the_distance_in_feature_space():
    model = KernelPCA(3, kernel="rbf", gamma=2).fit(ROWS)
    K = np.exp(-2 * ((ROWS[:, None] - ROWS) ** 2).sum(axis=2))
    distances = 1 - 2 * K.mean(axis=1, keepdims=True) + K.mean()
    assert_allclose(model.get_squared_cosines(ROWS), model.transform(ROWS) ** 2 / distances)
    assert not PCA().fit([[1, 0], [-1, 0], [0, 0]]).get_squared_cosines([[0, 0]]).any()


def test_listing_attributes_computes_no_statistics():
    model = KernelPCA(2, kernel="rbf").fit(ROWS)
    model._repr_html_()
    assert not {"correlations_", "column_contributions_"} & {*dir(model), *model._attributes}


def test_unavailable_statistics_are_named_errors():
    precomputed = KernelPCA(2, kernel="precomputed").fit(ROWS @ ROWS.T)
    with pytest.raises(ValueError, match="no input columns"):
        precomputed.get_loadings_table()
    expected = abs(PCA(2).fit(ROWS).correlations_)
    assert_allclose(abs(precomputed.get_correlations(ROWS @ ROWS.T, ROWS)), expected)
    with pytest.raises(ValueError, match=r"get_correlations\(X, X\)"):
        KernelPCA(2, kernel=np.dot).fit(ROWS[:20]).get_loadings_table()
    with pytest.raises(ValueError, match="supplementary has 5 rows, but X has 120"):
        PCA(2).fit(ROWS).get_correlations(ROWS, ROWS[:5])


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--kernel linear --whiten --rotation promax", PCA(3, whiten=True, rotation="promax")),
        ("--gamma 0.1", KernelPCA(3, kernel="rbf", gamma=0.1)),
        ("--gamma 0.1 --landmarks 40", KernelPCA(3, kernel="rbf", gamma=0.1, n_landmarks=40)),
    ],
)
def test_command_writes_the_tables_of_python(run_kpca, flags, model):
    tables = "--loadings loadings.tsv --eigenvalues eigenvalues.csv --diagnostics"
    flags += f" -k 3 --standardize --supplementary proline {tables}"
    rows = pd.read_csv(io.StringIO(run_kpca("fit", WINE_PATH, flags).stdout))
    X = WINE.drop(columns=["cultivar", "proline"])
    scores = model.set_params(standardize=True).fit_transform(X)
    expected = model.get_loadings_table(X, WINE["proline"])
    pd.testing.assert_frame_equal(pd.read_csv("loadings.tsv", sep="\t", index_col=0), expected)
    expected = model.get_eigenvalue_table()
    pd.testing.assert_frame_equal(pd.read_csv("eigenvalues.csv", index_col=0), expected)

    assert_allclose(rows.filter(regex="^PC"), scores, atol=1e-9)
    assert_allclose(rows.filter(like="cos2_"), model.get_squared_cosines(X), atol=1e-9)
    assert_allclose(rows.filter(like="contribution_"), scores**2 / (scores**2).sum(0), atol=1e-9)
    t2 = (scores @ np.linalg.inv(np.cov(scores.T)) * scores).sum(axis=1)
    assert_allclose(rows["T2"], t2, atol=1e-6)
    assert_allclose(rows["SPE"], model.reconstruction_error(X))


@pytest.mark.parametrize("scale", [1, 0.37])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_command_weights_its_tables_as_repeated_rows(run_kpca, kernel, scale):
    counts = np.arange(len(ROWS)) % 4
    table = pd.DataFrame(ROWS, columns=list("abcd"))
    table.assign(weight=scale * counts).to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(counts)].to_csv("repeated.csv", index=False)
    for name, flags in (("weighted", "--weights weight"), ("repeated", "")):
        flags += f" --kernel {kernel} --gamma 1 --supplementary d --diagnostics -o {name}.xlsx"
        run_kpca("fit", f"{name}.csv", flags)
    actual, expected = (pd.read_excel(f"{it}.xlsx", None) for it in ("weighted", "repeated"))
    pd.testing.assert_frame_equal(actual["Loadings"], expected["Loadings"], atol=1e-7)
    sums = expected["Scores"][CONTRIBUTIONS].groupby(table.index.repeat(counts)).sum()
    assert_allclose(actual["Scores"][CONTRIBUTIONS], sums.reindex(table.index).fillna(0), atol=1e-8)


def test_streamed_command_gives_the_correlations_of_its_scores(run_kpca):
    table = pd.DataFrame(np.tile(RINGS, (40, 1)), columns=["x", "y"]).sort_values("x")
    table["radius"] = np.hypot(table["x"], table["y"]).where(table["y"] < 0.5)
    table.to_parquet("rings.parquet", row_group_size=5000)
    flags = "--supplementary radius --loadings loadings.csv -o scores.npy --max-memory 6MB"
    assert "read in batches" in run_kpca("pca", "rings.parquet", flags).stderr
    expected = [table.corrwith(pd.Series(it, table.index)) for it in np.load("scores.npy").T]
    assert_allclose(pd.read_csv("loadings.csv")[PLANE].T, expected, atol=1e-9)


def test_supplementary_columns_follow_the_notation_of_the_table(run_kpca):
    Path("table.csv").write_text("a;b;price\n1,5;2;1.000,5\n2,5;1;\n4;7;3,5\n6;3;12\n0;1;-99,0\n")
    run_kpca(
        "pca",
        "table.csv",
        "--supplementary price --na-values=-99 --loadings loadings.csv -o scores.csv",
    )
    scores = pd.read_csv("scores.csv")
    assert_allclose(scores["price"], [1000.5, np.nan, 3.5, 12, -99])
    expected = scores[PLANE].corrwith(scores["price"][:4])
    assert_allclose(pd.read_csv("loadings.csv", index_col=0).loc["price", PLANE], expected)


@pytest.mark.parametrize(
    ("subcommand", "flags", "status", "cause"),
    [
        ("fit", "--rotation varimax", 2, "--rotation is for PCA only"),
        ("fit", "--whiten", 2, "--whiten is for PCA only"),
        ("pca", "--kernel rbf", 2, "possible values: linear"),
        ("pca", "--loadings table.csv", 2, "would overwrite the input"),
        ("pca", "--loadings a.csv --eigenvalues a.csv", 2, "both name a.csv"),
        ("pca", "--supplementary d", 2, 'has no column "d"'),
        ("pca", "--supplementary c --loadings a.csv --model a.kpca", 1, 'row 3, column "c"'),
    ],
)
def test_bad_flags_write_nothing(run_kpca, subcommand, flags, status, cause):
    Path("table.csv").write_text("a,b,c\n1,2,3\n2,1,many\n4,7,5\n")
    process = run_kpca(subcommand, "table.csv", flags, status)
    assert cause in process.stderr
    assert not process.stdout
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def create_offset_table(shape, offset):
    """Return integers with a decaying spectrum, and a copy with `offset` in most columns."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(shape[0], 8)) * 0.6 ** np.arange(8) @ rng.normal(size=(8, shape[1]))
    deviations = np.round(100 * signal)
    return deviations, deviations + offset * (np.arange(shape[1]) % 3 > 0)


@pytest.mark.parametrize(
    ("shape", "convert", "offset", "parameters"),
    [
        ((60, 5), np.asarray, 0, {}),
        ((60, 5), np.asarray, 1.7e9, {}),
        ((60, 5), np.asarray, 1.7e9, {"standardize": True}),
        ((60, 5), np.asarray, 1e4, {"rotation": "promax", "whiten": True}),
        ((60, 5), np.float32, 1e6, {}),
        ((60, 5), sparse.csr_array, 1.7e9, {}),
        ((60, 5), da.from_array, 1.7e9, {}),
        ((20, 90), np.asarray, 1.7e9, {"standardize": True}),
        ((20, 90), sparse.csr_array, 1.7e9, {}),
        ((900, 700), np.asarray, 1.7e9, {}),
    ],
)
def test_uncentered_correlations_do_not_cancel(shape, convert, offset, parameters):
    deviations, rows = create_offset_table(shape, offset)
    counts = np.arange(len(rows)) % 3
    model = PCA(3, center=False, **parameters).fit(convert(rows), sample_weight=counts)
    repeated = deviations.repeat(counts, axis=0)
    # The scores are linear in the rows, so the offset only adds a constant to them.
    assert_allclose(model.correlations_, correlate(model.transform(repeated), repeated), atol=1e-6)


@pytest.mark.parametrize("estimator", [PCA, KernelPCA])
def test_stored_correlations_follow_edits_and_are_saved(estimator, tmp_path):
    deviations, rows = create_offset_table((60, 5), -1.7e9)
    model = estimator(3, center=False).fit(rows)
    expected = correlate(model.transform(deviations), deviations)
    assert_allclose(model.correlations_, expected, atol=1e-6)
    if estimator is PCA:
        model.components_ = -model.components_[[1, 0]]
        model.explained_variance_ = model.explained_variance_[[1, 0]]
    else:
        model.eigenvectors_ = -model.eigenvectors_[:, [1, 0]]
        model.eigenvalues_ = model.eigenvalues_[[1, 0]]
    model.save(tmp_path / "model.kpca")
    assert_allclose(kpca.load(tmp_path / "model.kpca").correlations_, -expected[[1, 0]], atol=1e-6)


def test_constant_uncentered_score_has_no_correlations():
    indicators = np.eye(4)[np.arange(40) % 4]
    rows = indicators + np.roll(indicators, 1, axis=1)
    assert_allclose(PCA(1, center=False).fit(rows).correlations_, 0, atol=1e-7)


def test_command_writes_uncentered_correlations(run_kpca):
    deviations, rows = create_offset_table((60, 5), 1.7e9)
    pd.DataFrame(rows, columns=list("abcde")).to_csv("table.csv", index=False)
    run_kpca("pca", "table.csv", "--no-center --loadings loadings.csv")
    loadings = pd.read_csv("loadings.csv")
    scores = deviations @ loadings[["axis_PC1", "axis_PC2"]].to_numpy()
    assert_allclose(loadings[PLANE].T, correlate(scores, deviations), atol=1e-6)
