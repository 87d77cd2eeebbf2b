"""The default monitor on plant data: whitening, outliers, missing cells, lags and events."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs, make_circles
from sklearn.metrics import roc_auc_score

import kpca
from kpca import NoveltyDetector


def make_sensors(row_count, seed, column_count=5):
    """Sensors that measure one signal, each with 5% noise."""
    rng = np.random.RandomState(seed)
    return rng.randn(row_count, 1) + 0.05 * rng.randn(row_count, column_count)


def make_factor_rows(row_count, seed, column_count):
    """Independent rows from three latent variables, with noise of standard deviation 0.3."""
    rng = np.random.RandomState(seed)
    loadings = np.random.RandomState(99).randn(3, column_count)
    return rng.randn(row_count, 3) @ loadings + 0.3 * rng.randn(row_count, column_count)


def make_autoregression(row_count, seed, coefficient, column_count):
    """Independent stationary AR(1) columns of variance 1."""
    noise = np.random.RandomState(seed).randn(row_count + 1000, column_count)
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], noise, axis=0)[1000:]


def make_ring(radius):
    angles = np.linspace(0, 2 * np.pi, 200)
    return radius * np.c_[np.cos(angles), np.sin(angles)]


def add_fault(rows, column, size):
    return rows + size * np.eye(rows.shape[1])[column]


def remove_columns(rows, columns):
    rows = rows.copy()
    rows[:, columns] = np.nan
    return rows


def compute_alarm_rate(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@pytest.fixture(scope="module")
def sensor_detector():
    return NoveltyDetector(missing="impute").fit(make_sensors(600, 0))


@pytest.fixture(scope="module")
def plant(public_data):
    """The Tennessee Eastman tables by fault number. Faults start at row index 160."""
    directory = public_data / "tennessee-eastman"
    tables = {fault: np.loadtxt(directory / f"d{fault:02}_te.dat") for fault in (0, 1, 4, 5, 19)}
    return {**tables, "normal": np.loadtxt(directory / "d00.dat").T}


@pytest.fixture(scope="module")
def plant_detector(plant):
    return NoveltyDetector(missing="impute").fit(plant["normal"])


@pytest.mark.parametrize("lags", [0, 2])
def test_tennessee_eastman_rates_and_events(plant, lags):
    detector = NoveltyDetector(lags=lags).fit(plant["normal"])
    assert compute_alarm_rate(detector, plant[0]) <= 0.02
    assert detector.get_alarm_events(plant[0]) == []
    for fault, min_rate in {1: 0.99, 4: 0.99, 5: 0.99, 19: 0.8}.items():
        assert np.mean(detector.predict(plant[fault])[160:] == -1) >= min_rate
    (event,) = detector.get_alarm_events(plant[4])
    assert (event.start, event.end, event.leading_columns[0]) == (160, 959, 50)


def test_tennessee_eastman_with_any_one_sensor_missing(plant, plant_detector):
    for column in range(0, 52, 3):
        assert compute_alarm_rate(plant_detector, remove_columns(plant[0], column)) < 0.025
        assert compute_alarm_rate(plant_detector, remove_columns(plant[1][160:], column)) > 0.99


def test_sensor_that_leaves_its_neighbors_is_flagged_and_identified(sensor_detector):
    new = make_sensors(2000, 1)
    assert compute_alarm_rate(sensor_detector, new) < 0.02
    faulty = add_fault(new, 3, 1)
    assert compute_alarm_rate(sensor_detector, faulty) >= 0.99
    assert_array_equal(sensor_detector.contributions(faulty).argmax(1), 3)


def test_rows_between_two_rings_are_flagged():
    X, new = (make_circles(800, factor=0.3, noise=0.04, random_state=seed)[0] for seed in (0, 1))
    detector = NoveltyDetector(missing="impute").fit(X)
    assert compute_alarm_rate(detector, make_ring(0.65)) >= 0.9
    assert compute_alarm_rate(detector, new) < 0.025
    # The conditional mean of the missing coordinate lies between the rings.
    assert compute_alarm_rate(detector, remove_columns(new, 1)) < 0.025


@pytest.mark.parametrize(
    "estimator", [None, kpca.PCA(1), kpca.KernelPCA(5, kernel="rbf")], ids=repr
)
@pytest.mark.parametrize(("closed", "opened"), [(0, 1), (0, 1e-9), (0.1, 0.1001), (1e9, 0)])
def test_change_in_a_constant_column_is_an_event_in_any_units(estimator, closed, opened):
    X, new = (
        pd.DataFrame(make_sensors(200, seed), columns=list("abcde")).assign(valve=float(closed))
        for seed in (0, 1)
    )
    detector = NoveltyDetector(estimator).fit(X)
    assert compute_alarm_rate(detector, new) < 0.05
    new.loc[100, "valve"] = opened
    (event,) = detector.get_alarm_events(new[99:102])
    assert (event.start, event.end, event.leading_columns) == (1, 1, ["valve"])
    assert detector.statistics(new).spe[100] > detector.spe_limit_


def test_constant_columns_are_not_checked_where_normal_rows_often_change_one():
    rng = np.random.RandomState(0)
    rows = np.c_[10 * rng.randn(400, 3), rng.rand(400, 100) < 0.004]
    names = [f"word{index}" for index in range(103)]
    with pytest.warns(kpca.FitWarning, match='are constant.*column "word'):
        NoveltyDetector(kpca.PCA(3)).fit(pd.DataFrame(rows[:200], columns=names))
    detector = NoveltyDetector(kpca.PCA(3), standardize=False).fit(rows[:200])
    assert compute_alarm_rate(detector, rows[200:]) < 0.05


@pytest.mark.parametrize("estimator", [None, kpca.PCA(3)], ids=repr)
@pytest.mark.parametrize(("count", "value"), [(1, -9999), (1, 1e300), (40, -9999)])
def test_gross_outliers_are_named_and_do_not_hide_faults(estimator, count, value):
    X, new = make_factor_rows(600, 0, 8), make_factor_rows(1000, 1, 8)
    faulty = add_fault(new, 2, 50 * X[:, 2].std())
    X[17 : 17 + 10 * count : 10, 2] = value
    with pytest.warns(kpca.FitWarning, match="left out of the fit: row index 17, column index 2"):
        detector = NoveltyDetector(estimator).fit(X)
    assert compute_alarm_rate(detector, faulty) == 1
    assert compute_alarm_rate(detector, new) < 0.03


def test_outlier_within_the_range_of_its_column_does_not_hide_faults():
    X = make_sensors(600, 0)
    X[300, 1] += 3
    with pytest.warns(kpca.FitWarning, match='fit: row index 300, column "b"$'):
        detector = NoveltyDetector().fit(pd.DataFrame(X, columns=list("abcde")))
    faulty = pd.DataFrame(add_fault(make_sensors(500, 1), 1, 0.4), columns=list("abcde"))
    assert compute_alarm_rate(detector, faulty) > 0.95


@pytest.mark.parametrize(("column_count", "box"), [(2, 40), (10, 10), (30, 2)])
def test_rows_sorted_by_group_give_the_limit_of_shuffled_rows(column_count, box):
    X, groups = make_blobs(2600, column_count, centers=20, center_box=(-box, box), random_state=0)
    shuffled = NoveltyDetector().fit(X[:600])
    in_order = NoveltyDetector().fit(X[np.argsort(groups[:600], kind="stable")])
    assert compute_alarm_rate(in_order, X[600:]) < 0.025
    faulty = add_fault(X[600:], 0, {2: 12, 10: 25, 30: 10}[column_count])
    expected = compute_alarm_rate(shuffled, faulty)
    assert expected > 0.4
    assert compute_alarm_rate(in_order, faulty) > 0.85 * expected


@pytest.mark.parametrize("column_count", [1, 5])
def test_short_autocorrelated_series_warns_with_the_rate_to_expect(column_count):
    actual, stated = [], []
    for seed in range(8):
        series = make_autoregression(10_500, seed, 0.99, column_count)
        with pytest.warns(kpca.FitWarning, match="autocorrelated") as record:
            detector = NoveltyDetector().fit(series[:500])
        stated.append(float(re.search(r"([\d.]+)% false", str(record[-1].message))[1]) / 100)
        actual.append(compute_alarm_rate(detector, series[500::5]))
    assert np.mean(stated) / 10 < np.mean(actual) < 1.5 * np.mean(stated)


def test_autocorrelated_series_of_enough_rows_has_the_nominal_rate_and_no_warning():
    series = [make_autoregression(10_900, seed, 0.9, 5) for seed in range(4)]
    rates = [compute_alarm_rate(NoveltyDetector().fit(X[:900]), X[900::3]) for X in series]
    assert 0.003 < np.mean(rates) < 0.02


@pytest.mark.parametrize(("row_count", "column_count"), [(120, 40), (120, 110), (120, 400)])
def test_few_rows_for_the_columns_keep_the_rate_and_the_sensitivity(row_count, column_count):
    new = make_factor_rows(1000, 50, column_count)
    faulty = add_fault(new, 7, 6)
    detectors = [
        NoveltyDetector().fit(make_factor_rows(row_count, seed, column_count)) for seed in range(5)
    ]
    assert np.mean([compute_alarm_rate(detector, new) for detector in detectors]) < 0.02
    assert np.mean([compute_alarm_rate(detector, faulty) for detector in detectors]) > 0.95
    assert np.mean(detectors[0].contributions(faulty).argmax(1) == 7) > 0.99


def test_exactly_collinear_columns_tolerate_rounding_and_flag_a_broken_relation():
    X, new = (make_factor_rows(count, seed, 6) for count, seed in [(400, 0), (3000, 1)])
    X, new = (np.c_[rows, rows[:, 0], rows[:, 1] + rows[:, 2]] for rows in (X, new))
    detector = NoveltyDetector().fit(X)
    for rows in new, new.astype(np.float32), new.round(4):
        assert 0.002 < compute_alarm_rate(detector, rows) < 0.025
    assert compute_alarm_rate(detector, add_fault(new, 7, 0.1)) == 1


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize(
    ("load", "normal_classes"),
    [(load_digits, [0, 3, 8]), (load_breast_cancer, [1]), (load_wine, [0, 1, 2])],
)
def test_whitening_keeps_the_roc_area(load, normal_classes):
    X, y = load(return_X_y=True)
    for normal_class in normal_classes:
        indices = np.random.RandomState(0).permutation(np.flatnonzero(y == normal_class))
        train = indices[: 2 * len(indices) // 3]
        test = np.setdiff1d(np.arange(len(X)), train)
        unwhitened, whitened = (
            roc_auc_score(y[test] == normal_class, detector.fit(X[train]).score_samples(X[test]))
            for detector in (NoveltyDetector(whiten=False), NoveltyDetector())
        )
        assert whitened > unwhitened - 0.02


def test_whiten_false_and_a_given_estimator_fit_the_standardized_columns():
    X = make_factor_rows(200, 0, 6)
    estimator = kpca.KernelPCA(0.95, kernel="rbf", gamma="median", standardize=True)
    expected = estimator.fit(X).reconstruction_error(X)
    for detector in NoveltyDetector(whiten=False), NoveltyDetector(estimator):
        assert_allclose(detector.fit(X).statistics(X).spe, expected)


def test_estimator_takes_input_rows_and_its_components_take_whitened_rows(sensor_detector):
    X, estimator = make_sensors(600, 0), sensor_detector.estimator_
    whitened = estimator[0].transform(X)
    assert_allclose(np.cov(whitened.T), np.eye(5), atol=0.1)
    assert estimator.transform(X).shape == (600, len(estimator.eigenvalues_)) == (600, 64)
    assert_allclose(estimator[-1].reconstruction_error(whitened), sensor_detector.statistics(X).spe)


def test_wide_sparse_rows_are_not_whitened_by_default():
    X = sparse.random_array((120, 3000), density=0.02, format="csr", rng=0)
    detector = NoveltyDetector(standardize=False).fit(X)
    assert isinstance(detector.estimator_, kpca.KernelPCA)


@pytest.mark.parametrize(
    "estimator", [None, kpca.PCA(3), kpca.KernelPCA(20, kernel="rbf", gamma="median")], ids=repr
)
def test_rows_with_missing_cells_keep_the_rate_and_show_faults(estimator):
    detector = NoveltyDetector(estimator).fit(make_factor_rows(600, 0, 12))
    new = make_factor_rows(2000, 1, 12)
    complete_scores = detector.score_samples(new)
    new[:, 1:][np.random.RandomState(2).rand(2000, 11) < 0.1] = np.nan
    with pytest.raises(ValueError, match="NaN at row"):
        detector.predict(new)
    statistics = detector.set_params(missing="impute").statistics(new)
    assert_array_equal(statistics.missing_count, np.isnan(new).sum(1))
    is_complete = statistics.missing_count == 0
    assert_allclose(-statistics.novelty[is_complete], complete_scores[is_complete])
    assert 0.002 < np.mean(statistics.novelty > 1) < 0.02
    faulty = add_fault(new[:300], 0, 12)
    contributions = detector.contributions(faulty)
    assert np.mean(contributions.sum(1) > 1) > 0.99
    assert np.mean(contributions.argmax(1) == 0) > 0.95
    assert_array_equal(contributions[np.isnan(faulty)], 0)


@pytest.mark.parametrize("missing_count", [3, 5])
def test_outage_row_raises_an_alarm(sensor_detector, missing_count):
    rows = remove_columns(make_sensors(3, 1), range(missing_count))
    statistics = sensor_detector.statistics(rows)
    assert np.all(statistics.spe > sensor_detector.spe_limit_)
    assert_array_equal(statistics.missing_count, missing_count)
    assert_array_equal(sensor_detector.predict(rows), -1)
    assert_array_equal(sensor_detector.contributions(rows) > 0, np.isnan(rows))


@pytest.mark.parametrize("fraction", [0.01, 0.2])
def test_fit_and_calibration_on_incomplete_rows_keep_the_rate_of_complete_rows(fraction):
    X, later, new = (
        make_sensors(count, seed, 8) for count, seed in [(800, 1), (3000, 2), (3000, 3)]
    )
    for rows in X, later:
        rows[np.random.RandomState(3).rand(*rows.shape) < fraction] = np.nan
    detector = NoveltyDetector(false_alarm_rate=0.05, missing="impute").fit(X)
    assert 0.025 < compute_alarm_rate(detector, new) < 0.08
    assert compute_alarm_rate(detector, add_fault(new, 0, 0.4)) > 0.95
    assert 0.025 < compute_alarm_rate(detector.calibrate(later), new) < 0.08


def test_lags_equal_appended_earlier_rows():
    X, new = (make_autoregression(300, seed, 0.5, 3) for seed in (0, 1))
    detector = NoveltyDetector(kpca.PCA(4), lags=2).fit(X)
    stacked, new_stacked = (np.c_[rows[2:], rows[1:-1], rows[:-2]] for rows in (X, new))
    expected = kpca.PCA(4, standardize=True).fit(stacked).reconstruction_error(new_stacked)
    statistics = detector.statistics(new)
    assert_allclose(statistics.spe[2:], expected)
    assert_array_equal(statistics.missing_count, 0)
    assert detector.contributions(new).shape == new.shape
    assert_allclose(detector.contributions(new).sum(1), statistics.novelty)


def test_lags_flag_a_change_in_the_dynamics():
    X, new = (make_autoregression(900, seed, 0.9, 4) for seed in (0, 1))
    faulty = new.copy()
    faulty[:, 2] = np.random.RandomState(2).permutation(new[:, 2])
    assert compute_alarm_rate(NoveltyDetector().fit(X), faulty) < 0.05
    detector = NoveltyDetector(lags=1).fit(X)
    assert compute_alarm_rate(detector, new) < 0.025
    assert compute_alarm_rate(detector, faulty) > 0.15
    assert detector.contributions(faulty).sum(0).argmax() == 2


def test_events_bridge_dips_and_skip_false_alarms(sensor_detector):
    new = make_sensors(5000, 1)
    assert compute_alarm_rate(sensor_detector, new) > 0.003
    assert sensor_detector.get_alarm_events(new) == []
    new[np.r_[2000:2008, 2012:2020], 4] += 0.6
    new[3000:3020, 1] += 12
    events = sensor_detector.get_alarm_events(new)
    assert [(event.start, event.end, event.leading_columns[0]) for event in events] == [
        (2000, 2019, 4),
        (3000, 3019, 1),
    ]
    assert [event.alarm_count for event in events] == [16, 20]
    assert events[1].peak_novelty == sensor_detector.statistics(new).novelty[3000:3020].max()


@pytest.mark.parametrize("batch_size", [1, 7])
def test_stream_equals_one_call_and_labels_events_with_the_index(batch_size):
    times = pd.date_range("2024-03-01", periods=300, freq="min", tz="UTC")
    X, new = (pd.DataFrame(make_sensors(300, seed), times, list("abcde")) for seed in (0, 1))
    new.iloc[np.r_[50:60, 290:300], 2] += 1
    new.iloc[100:110, 0] = np.nan
    detector = NoveltyDetector(lags=1, missing="impute").fit(X)
    stream, novelty, events = detector.create_stream(), [], []
    for start in range(0, 300, batch_size):
        with pytest.raises(ValueError, match="infinity at row 0"):
            stream.push(new[:1] * np.inf)
        batch = stream.push(new[start : start + batch_size])
        novelty.extend(batch.statistics.novelty)
        events.extend(batch.events)
    assert_allclose(novelty, detector.statistics(new).novelty, rtol=1e-9)
    for actual in [*events, stream.get_open_event()], detector.get_alarm_events(new):
        assert [(event.start_time, event.end_time) for event in actual] == [
            (times[50], times[60]),
            (times[290], times[299]),
        ]
        assert [event.leading_columns[0] for event in actual] == ["c", "c"]


def test_saved_detector_keeps_its_preprocessing(tmp_path):
    X, new = (np.c_[make_sensors(200, seed), np.zeros(200)] for seed in (0, 1))
    new[5, 0], new[50, 5] = np.nan, 1e-9
    detector = NoveltyDetector(lags=1, missing="impute").fit(X)
    detector.save(tmp_path / "monitor.kpca")
    for copy in kpca.load(tmp_path / "monitor.kpca"), pickle.loads(pickle.dumps(detector)):
        assert copy.get_params() == detector.get_params()
        assert_array_equal(copy.contributions(new), detector.contributions(new))
        assert copy.get_alarm_events(new) == detector.get_alarm_events(new) != []


@pytest.mark.parametrize(
    ("settings", "rows", "cause"),
    [
        ({"whiten": "yes"}, make_sensors(50, 0), "whiten must be True, False or"),
        ({"missing": "mean"}, make_sensors(50, 0), "missing must be one of"),
        ({"lags": -1}, make_sensors(50, 0), "lags must be an integer"),
        ({"lags": 48}, make_sensors(50, 0), "lags is 48, but 50 rows allow at most 47"),
        ({"estimator": kpca.KernelPCA(kernel="chi2"), "whiten": True}, np.eye(5), "negative"),
        ({}, remove_columns(make_sensors(50, 0), 3), "NaN at row 0, column 3"),
        ({"missing": "impute"}, remove_columns(make_sensors(50, 0), 3), "column 3 .* no values"),
        ({"missing": "impute"}, np.full((50, 5), np.nan), "at most half of the cells"),
    ],
)
def test_bad_call_raises_a_specific_error(settings, rows, cause):
    with pytest.raises(ValueError, match=cause):
        NoveltyDetector(**settings).fit(rows)


@pytest.mark.parametrize("rows", [np.ones((30, 4)), np.eye(3), make_sensors(4, 0, 1), np.eye(40)])
def test_degenerate_rows_give_a_detector_that_flags_a_distant_row(rows):
    with warnings.catch_warnings(action="ignore", category=kpca.FitWarning):
        detector = NoveltyDetector(missing="impute").fit(rows)
    assert detector.predict(rows[:1] + 1e3) == -1
    assert np.isfinite(detector.contributions(remove_columns(rows, 0))).all()
