"""docs/model-format.md is a complete and correct specification of the files that kpca writes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kpca
from numpy_reader import compute_results, read_file

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/model-format.md").read_text(encoding="utf-8")
FIXTURES = sorted((ROOT / "crates/kpca/tests/files").glob("v*/*.kpca"))


def convert_fixture(path, output_directory):
    """Return the fixture's estimator, and the keys and entry that the current writer gives it."""
    model = kpca.load(path)
    model.save(output_directory / "model.kpca")
    return model, *read_file(output_directory / "model.kpca")


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_numpy_reader_reproduces_results(path, tmp_path):
    model, keys, entry = convert_fixture(path, tmp_path)
    assert entry["version"] == 2
    X = 2 + np.sin(np.outer(0.5 + np.arange(5), 0.7 + np.arange(model.n_features_in_)))
    for name, actual in compute_results(keys, X).items():
        if name == "novelty":
            expected = -model.score_samples(X)[model.lags :]
        else:
            rows = model.transform(X) if name == "inverse_transform" else X
            expected = getattr(model, name)(rows)
        # Whitening amplifies rounding errors, and so does the small SPE of 64 components.
        tolerance = 1e-9 if "monitor.whitening.axes" in keys else 1e-12
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)


def parse_key_tables():
    """Return the documented type of each key, for each record by its heading."""
    sections = re.findall(r"^### (.+?)\n(.*?)(?=^#)", PAGE, re.S | re.M)
    return {
        heading: dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", body, re.M))
        for heading, body in sections
    }


def describe_type(value):
    """Return a pattern for the documented type of a value from a file."""
    if isinstance(value, np.ndarray):
        shape = ", ".join([r"[^,\]]+"] * value.ndim)
        return rf"{value.dtype.kind.upper()}{8 * value.itemsize} \[{shape}\]"
    names = {bool: "boolean", int: "integer|number", float: "number", str: "string", list: "list"}
    return names[type(value)]


def test_page_and_writer_have_the_same_keys_and_types(tmp_path):
    tables, written = parse_key_tables(), set()
    for path in FIXTURES:
        _, keys, entry = convert_fixture(path, tmp_path)
        assert all(f"| `{field}` |" in PAGE for field in entry)
        diagnostics = entry["diagnostics"] or {}
        for key in [*keys, *diagnostics]:
            *parents, name = key.split(".")
            record = "Top level"
            for parent in parents:
                written.add((record, parent))
                record = re.match(r"\[(.+?)\]", tables[record][parent])[1]
            written.add((record, name))
            pattern = describe_type(keys[key]) if key in keys else "diagnostic"
            assert re.search(pattern, tables[record][name]), key
        for field in diagnostics.get("spectrum.fit_report", ()):
            assert re.search(rf"^\| `fit_report` .*`{field}`", PAGE, re.M), field
    assert written == {(record, key) for record in tables for key in tables[record]}


def test_page_lists_the_notes_of_python_and_the_command(command, tmp_path):
    path, written = tmp_path / "model.kpca", set()
    edited = kpca.PCA(1).fit([[0.0], [1.0]])
    edited.explained_variance_ratio_ = np.array([0.5])
    for estimator in (kpca.LogisticRegression().fit([[0.0], [1.0]], [0, 1]), edited):
        estimator.save(path)
        written.update(read_file(path)[1]["notes"]["python"])
    values = np.random.default_rng(0).normal(size=(40, 2))
    lines = [f"{1_700_000_000 + 60 * row},{a},{b},CLOSED" for row, (a, b) in enumerate(values)]
    plant = tmp_path / "plant.csv"
    plant.write_text("\n".join(["time,a,b,valve", *lines]))
    pd.DataFrame({"v": list(values)}).to_parquet(lists := tmp_path / "lists.parquet")
    for arguments in (["fit", lists], ["monitor", plant, plant]):
        subprocess.run([command, *arguments, "--model", path], check=True, capture_output=True)
        written.update(read_file(path)[1]["notes"]["command"])
    table = PAGE.split("## Notes")[1].split("\n## ")[0]
    assert written == set(re.findall(r"^\|[^|]*\| `(\w+)` \|", table, re.M))


def test_fit_report_survives_saving(tmp_path):
    model = kpca.KernelPCA(2, kernel="rbf").fit(np.random.RandomState(0).rand(20, 3))
    assert (model.fit_report_.device, model.fit_report_.precision) == ("cpu", "float64")
    model.save(tmp_path / "model.kpca")
    assert kpca.load(tmp_path / "model.kpca").fit_report_ == model.fit_report_


def test_version_1_fit_report_is_migrated():
    report = kpca.load(ROOT / "crates/kpca/tests/files/v1/landmarks.kpca").fit_report_
    assert (report.solver, report.exact, report.passes) == ("landmarks", False, 2)
    assert (report.device, report.precision) == ("cpu", "unknown")
