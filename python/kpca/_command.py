"""The `kpca` command that the wheel installs."""

import signal
import sys

from ._native import run_command


def main() -> int:
    """Run the command on this process's arguments, and return its exit status."""
    # Python's own handler only sets a flag, which nothing would check until the command ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["kpca", *sys.argv[1:]])
