"""Every example runs, prints what the manual quotes, and writes its image."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("[!_]*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path):
    directory = tmp_path / "new"
    command = [sys.executable, "-X", "utf8", example, directory]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (process.returncode, process.stderr) == (0, "")

    *results, last_line = process.stdout.splitlines()
    manual = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    assert results
    assert "\n".join(results) in manual
    assert f"(images/{example.stem}.png)" in manual

    image_path = directory / f"{example.stem}.png"
    assert last_line == f"Wrote {image_path}"
    with Image.open(image_path) as image:
        assert len(image.convert("RGB").getcolors(1 << 24)) > 100
