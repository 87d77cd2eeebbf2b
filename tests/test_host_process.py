"""Thread limits, environment reads and notebook display in the host process."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from joblib import cpu_count
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import kpca
from kpca import _running

X = np.random.default_rng(0).normal(size=(60, 4))
Y = np.arange(60) % 2

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and LD_PRELOAD")


def run_python(code, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


COUNT_WORKERS = """
import os
from pathlib import Path
import numpy as np
from threadpoolctl import threadpool_limits

def fit_and_count_workers(**parameters):
    import kpca
    rows = np.random.default_rng(0).normal(size=(100_000, 20))
    kpca.KernelPCA(2, **parameters).fit(rows)
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    print(sum(name.startswith("kpca-") for name in names))
"""


@linux_only
@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("override", ["", "n_jobs=2"])
def test_thread_limits_start_no_workers(override):
    code = f"""{COUNT_WORKERS}
with threadpool_limits(1):  # entered before kpca is imported
    fit_and_count_workers()
with threadpool_limits(1, user_api="openmp"):
    fit_and_count_workers(n_jobs=-1)
os.environ["KPCA_NUM_THREADS"] = "1,1"
fit_and_count_workers()
if not {override!r}:
    del os.environ["KPCA_NUM_THREADS"]
fit_and_count_workers({override})
"""
    *limited, unlimited = map(int, run_python(code).stdout.split())
    assert limited == [0, 0, 0]
    assert unlimited > 0


@linux_only
@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
def test_openmp_variable_limits_threads_only_if_set_before_the_libraries_load():
    assert (
        run_python(f"{COUNT_WORKERS}fit_and_count_workers()", OMP_NUM_THREADS="1").stdout == "0\n"
    )
    code = f"""{COUNT_WORKERS}
from distributed import LocalCluster
from kpca import KernelPCA

LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None).close()
assert os.environ["OMP_NUM_THREADS"] == "1"
fit_and_count_workers()
"""
    assert int(run_python(code).stdout) > 0


def test_exception_while_reading_thread_limit_propagates(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(_running, "get_thread_limit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kpca.PCA().fit(np.tile(X, (5000, 1)))


GETENV_LOGGER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

char *getenv(const char *name) {
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "kpca/_native")) {
        int (*holds_gil)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Check");
        fprintf(stderr, "getenv %s %s\n", holds_gil() ? "locked" : "unlocked", name);
    }
    char *(*next)(const char *) = dlsym(RTLD_NEXT, "getenv");
    return next(name);
}
"""


@linux_only
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_environment_is_read_only_under_the_gil(tmp_path):
    library = tmp_path / "getenv.so"
    compile_command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"]
    subprocess.run(compile_command, input=GETENV_LOGGER, text=True, check=True)
    code = f"""
import numpy as np, kpca
rows = np.random.default_rng(0).normal(size=(1100, 600))
labels, path = np.arange(100) % 2, {str(tmp_path / "model.kpca")!r}
for model in (kpca.StandardScaler(), kpca.PCA(), kpca.KernelPCA(2, kernel="rbf", n_jobs=2)):
    model.fit(rows).save(path)
    kpca.load(path).transform(rows)
for model in (kpca.NoveltyDetector(), kpca.ComponentClassifier()):
    model.fit(rows[:100, :5], labels).predict(rows[:, :5])
"""
    lines = run_python(code, LD_PRELOAD=str(library)).stderr.splitlines()
    assert {"getenv locked KPCA_SIMD", "getenv locked KPCA_NUM_THREADS"} <= set(lines)
    assert [line for line in lines if line.startswith("getenv unlocked")] == []


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (kpca.KernelPCA(2, kernel="rbf"), "fit"),
        (kpca.PCA(), "fit"),
        (kpca.IncrementalPCA(), "partial_fit"),
        (kpca.IncrementalPCA(2, truncated=True), "partial_fit"),
        (kpca.NoveltyDetector(), "fit"),
        (kpca.ComponentClassifier(), "fit"),
    ],
    ids=repr,
)
def test_html_repr_and_dir_start_no_computation(estimator, method, monkeypatch):
    model = getattr(clone(estimator), method)(X, Y)
    # Each expensive native call first asks the estimator for its options.
    calls = []
    monkeypatch.setattr(type(model), "_get_options", lambda _: calls.append("options"))
    assert "n_features_in_" in estimator_html_repr(model)
    assert "n_features_in_" in estimator_html_repr(make_pipeline(model))
    assert "fit" in dir(model)
    assert not calls


def test_dir_lists_cheap_and_already_computed_attributes():
    model = kpca.KernelPCA(2, kernel="rbf").fit(X)
    assert "eigenvalues_" in dir(model) and "dual_coef_" not in dir(model)
    assert model.feature_importances_.shape == (4,)
    assert "feature_importances_" in dir(model)


@pytest.mark.parametrize("row_count", [1, 2, 60])
@pytest.mark.parametrize(("n_components", "truncated"), [(None, False), (3, False), (3, True)])
def test_incremental_output_names_match_the_solution(n_components, row_count, truncated):
    model = kpca.IncrementalPCA(n_components, truncated=truncated).partial_fit(X[:row_count])
    assert len(model.get_feature_names_out()) == model.n_components_


@pytest.mark.filterwarnings("error")
def test_metadata_routing_passes_sample_weight():
    with sklearn.config_context(enable_metadata_routing=True):
        assert kpca.StandardScaler().fit(X).n_samples_seen_ == 60
        scaler = kpca.StandardScaler().set_fit_request(sample_weight=True)
        pca = kpca.PCA().set_fit_request(sample_weight=False)
        assert make_pipeline(scaler, pca).fit(X, sample_weight=Y)[0].n_samples_seen_ == 30


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_array_conversion_uses_no_deprecated_numpy_argument():
    model = kpca.LogisticRegression().fit(sparse.csr_array(X), Y)
    assert model.coef_.shape == (1, 4)
