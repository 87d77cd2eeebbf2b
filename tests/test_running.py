"""Threads, processes, signals and progress."""

import io
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kpca import PCA, FitWarning, KernelPCA
from kpca._running import Options

X = np.random.RandomState(0).randn(1500, 20) * np.linspace(2, 0.5, 20)
MANY_ROWS = np.tile(X, (200, 1))


def compute_eigenvalues(gamma):
    return KernelPCA(3, kernel="rbf", gamma=gamma).fit(X).eigenvalues_


def create_slow_model(**parameters):
    """With `MANY_ROWS`, this fit takes many minutes, so a test ends only if it is canceled."""
    return KernelPCA(2, kernel="sigmoid", n_jobs=1, max_memory=1e9, **parameters)


@pytest.mark.parametrize("estimator", [PCA(3), KernelPCA(3, kernel="rbf")], ids=repr)
def test_threads_share_one_model(estimator):
    parts = np.array_split(X, 16)
    estimator.fit(X)
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(estimator.transform, parts * 4))
    assert_array_equal(np.vstack(actual), np.vstack([estimator.transform(p) for p in parts] * 4))


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_under_joblib(backend):
    gammas = [0.01, 0.02, 0.03]
    actual = joblib.Parallel(2, backend=backend)(
        joblib.delayed(compute_eigenvalues)(g) for g in gammas
    )
    assert_allclose(actual, [compute_eigenvalues(gamma) for gamma in gammas], rtol=1e-9)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_forked_child_fits_after_its_parent_has():
    expected = compute_eigenvalues(0.01)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(compute_eigenvalues, [0.01]).get(timeout=120), expected)


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
def test_another_thread_runs_during_a_fit_and_sigint_cancels_it(monkeypatch):
    started, model = threading.Event(), create_slow_model().fit(X)
    before = model.transform(X)

    def interrupt():
        if started.wait(120):
            # By now the core is running again, and sending the signal takes the GIL.
            time.sleep(0.2)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Options, "show_progress", lambda *_: started.set())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(MANY_ROWS)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_array_equal(model.transform(X), before)


@pytest.mark.filterwarnings("error")
def test_long_fit_warns_and_suggests_landmarks():
    with pytest.raises(FitWarning, match=r"should take about \d+ \w+; n_landmarks"):
        create_slow_model().fit(MANY_ROWS)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


class TestProgress:
    def capture_progress(self, stream, options, monkeypatch):
        monkeypatch.setattr(sys, "stderr", stream)
        for percent in range(101):
            options.show_progress("solving", percent / 100)
        options.close()
        return stream.getvalue()

    @pytest.mark.parametrize("screen", [Terminal, NotebookStream])
    def test_terminal_gets_one_line_that_is_erased(self, screen, monkeypatch):
        text = self.capture_progress(screen(), Options(verbose=True), monkeypatch)
        assert "\n" not in text
        assert "[############            ]  50% solving" in text
        assert text.split("\r")[-2].isspace()

    def test_log_gets_a_few_plain_lines(self, monkeypatch):
        text = self.capture_progress(io.StringIO(), Options(verbose=True), monkeypatch)
        assert "\r" not in text
        assert len(text.splitlines()) == 11

    def test_without_verbose_only_a_long_fit_shows_progress(self, monkeypatch):
        options = Options()
        assert not self.capture_progress(Terminal(), options, monkeypatch)
        with pytest.warns(FitWarning, match="a long time"):
            options.show_notice("a long time")
        assert "50% solving" in self.capture_progress(Terminal(), options, monkeypatch)

    @pytest.mark.filterwarnings("ignore::kpca.FitWarning")
    def test_running_fit_draws_the_bar(self, monkeypatch):
        class InterruptingTerminal(Terminal):
            def write(self, text):
                if "%" in text:
                    raise InterruptedError(text)

        monkeypatch.setattr(sys, "stderr", InterruptingTerminal())
        with pytest.raises(InterruptedError, match=r"kpca \["):
            create_slow_model(verbose=True).fit(MANY_ROWS)


def test_importing_the_package_imports_no_library():
    code = "import sys, kpca, kpca._native; print(*{'numpy', 'sklearn', 'scipy'} & {*sys.modules})"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()
