"""The output directory and figure saving that the examples share."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def create_output_directory(description: str | None) -> Path:
    """Create and return the directory named on the command line, by default the current one."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", nargs="?", default=".", type=Path, help="the output directory")
    output_directory: Path = parser.parse_args().directory
    output_directory.mkdir(parents=True, exist_ok=True)
    return output_directory


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=90)
    print(f"Wrote {path}")
