"""Time kpca against its peers or another build, and print Markdown tables.

Missed targets are listed on standard error, and make the exit status 1.
"""

import argparse
import importlib
import os
import shutil
import sys
import warnings
from pathlib import Path

from harness import CASES, COMMAND, format_table


def compare_with_peers(parser: argparse.ArgumentParser, filters: list[str]) -> int:
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        importlib.import_module(f"cases.{path.stem}")
    tables, unknown = {}, set(filters)
    for title, case in CASES:
        names = {case.__name__.removeprefix("measure_"), case.__module__.removeprefix("cases.")}
        unknown -= names
        if not filters or names.intersection(filters):
            tables.setdefault(title, []).append(case)
    if unknown:
        parser.error(f"no case is named {', '.join(sorted(unknown))}")

    missed = []
    for title, cases in tables.items():
        results = [result for case in cases for result in case()]
        print(f"## {title}\n\n{format_table(results)}\n", flush=True)
        missed += [result for result in results if not result.meets_target]
    for result in missed:
        cause = f"ratio < {result.target}" if result.is_within_bounds else "out of bounds"
        print(f"Missed target: {result.name}: {cause}", file=sys.stderr)
    return 1 if missed else 0


def compare_with_baseline(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    import baseline

    if not (arguments.baseline / "kpca" / "__init__.py").is_file():
        parser.error(f"--baseline {arguments.baseline} does not contain the package kpca")
    for prefix in arguments.filters:
        if not any(name.startswith(prefix) for name in baseline.CASES):
            parser.error(f"no case starts with {prefix}; the cases are {', '.join(baseline.CASES)}")
    names = [name for name in baseline.CASES if name.startswith(tuple(arguments.filters or [""]))]
    commands = None
    if arguments.baseline_command:
        commands = [
            os.path.abspath(shutil.which(command) or parser.error(f"{command} is not executable"))
            for command in (COMMAND, arguments.baseline_command)
        ]
    return baseline.compare_builds(names, arguments.baseline, commands)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters",
        nargs="*",
        help="modules of cases/, or their cases without `measure_`; with --baseline, prefixes of "
        "the case names in baseline.py (default: all)",
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the synthetic tables")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIR",
        help="compare with the package DIR/kpca of another build, instead of the peers",
    )
    parser.add_argument(
        "--baseline-command",
        metavar="PATH",
        help="that build's executable, to compare with KPCA_COMMAND or else `kpca` on PATH "
        "(default: both builds run `python -m kpca`)",
    )
    arguments = parser.parse_args()
    if arguments.baseline_command and not arguments.baseline:
        parser.error("--baseline-command needs --baseline")
    # Child processes inherit these variables.
    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")
    os.environ["KPCA_BENCH_SEED"] = str(arguments.seed)
    if arguments.baseline:
        return compare_with_baseline(parser, arguments)
    return compare_with_peers(parser, arguments.filters)


if __name__ == "__main__":
    sys.exit(main())
