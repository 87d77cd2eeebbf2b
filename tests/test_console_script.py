"""The command that the wheel installs."""

import signal
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kpca
from kpca import _native

pytestmark = pytest.mark.skipif(
    not hasattr(_native, "run_command"), reason="built without the cargo feature `command`"
)

COMMAND = [sys.executable, "-m", "kpca"]
X = pd.DataFrame(np.random.RandomState(0).rand(40, 3), columns=["a", "b", "c"])


def run_command(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def test_command_starts_without_numpy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["kpca", kpca.__version__]
    assert "kpca._native" in result.stderr
    assert "numpy" not in result.stderr


def test_exit_statuses(tmp_path):
    assert run_command("fit", "--no-such-option").returncode == 2
    assert run_command("fit", str(tmp_path / "absent.csv")).returncode == 1


def test_command_and_python_read_each_others_models(tmp_path):
    data, model, scores = (str(tmp_path / name) for name in ["x.csv", "model.kpca", "scores.csv"])
    X.to_csv(data, index=False)
    run_command("fit", data, "--standardize", "--model", model, "-o", scores).check_returncode()
    assert_allclose(kpca.load(model).transform(X), pd.read_csv(scores), atol=1e-7)

    estimator = kpca.KernelPCA(2, kernel="poly").fit(X)
    estimator.save(model)
    run_command("transform", model, data, "-o", scores).check_returncode()
    assert_allclose(pd.read_csv(scores), estimator.transform(X), atol=1e-12)


def start_blocked_command(**settings):
    """Start the command, and return once it is blocked on a full pipe."""
    arguments = [*COMMAND, "sample", "circles", "-n", "200000"]
    process = subprocess.Popen(arguments, stdout=PIPE, stderr=PIPE, **settings)
    assert process.stdout.readline()
    return process


def test_closed_pipe_exits_without_error():
    with start_blocked_command() as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_exits_without_a_traceback():
    with start_blocked_command(
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) in (-signal.SIGINT, 128 + signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
