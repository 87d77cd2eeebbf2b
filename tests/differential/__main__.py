"""Compares every estimator and solver with plain references on seeded random tables."""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from . import runner

# Seeds sent to a worker at once.
CHUNK_SIZE = 20


def main():
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument("--cases", type=int, default=2000, help="the number of cases")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    parser.add_argument("--threads", default="1", help="the number of threads in each worker")
    parser.add_argument("--estimator", nargs="+", choices=runner.ESTIMATORS)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--max-rows", type=int, help="skip the seeds whose tables have more rows")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print and run one case")
    arguments = parser.parse_args()
    device = arguments.device
    supported = runner.ESTIMATORS if device == "cpu" else runner.GPU_ESTIMATORS
    is_replay = arguments.replay is not None
    estimators = [runner.get_estimator(arguments.replay)] if is_replay else arguments.estimator
    for estimator in set(estimators or []).difference(supported):
        parser.error(f"{estimator} does not support --device {device}")

    if is_replay:
        estimator, case = estimators[0], runner.draw_case(arguments.replay, device)
        print(estimator, case, case.table.train, sep="\n", flush=True)
        runner.check_case(estimator, case)
        print(f"passed with solver {case.solver}")
        return 0

    os.environ.update(OMP_NUM_THREADS=arguments.threads, OPENBLAS_NUM_THREADS=arguments.threads)
    seeds = runner.select_seeds(
        arguments.first_seed, arguments.cases, estimators or supported, arguments.max_rows
    )
    outcomes = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(
            partial(runner.run_seed, device=device), seeds, chunksize=CHUNK_SIZE
        ):
            outcomes.append(outcome)
            if outcome.check:
                print(outcome, flush=True)
    print(runner.format_summary(outcomes))
    return int(any(outcome.check for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
