"""The execution options of a native call, and its warnings and progress bar."""

import shutil
import sys
import warnings
from collections.abc import Iterable

from threadpoolctl import get_cached_controller

_BAR_WIDTH = 24

# The number of progress lines for each stage if standard error is not interactive.
_LOG_STEPS = 10


class FitWarning(UserWarning):
    """A condition of a fit or its result that the user should know about."""


def warn(messages: Iterable[str]) -> None:
    """Issue each message as a `FitWarning`, from the first caller outside the libraries."""
    for message in messages:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__package__", "") in _LIBRARIES:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, FitWarning, stacklevel=level)


_LIBRARIES = (__package__, "sklearn", "sklearn.utils")


def get_thread_limit() -> int | None:
    """Return the lowest thread count of the loaded BLAS and OpenMP libraries, if there are any.

    `threadpool_limits` sets only the libraries that are loaded when it is entered. A controller
    registered by this package would miss a limit that is entered before the first import.
    """
    counts = (
        library.num_threads
        for library in get_cached_controller().lib_controllers
        # BLIS and serial builds report one thread even when no limit is set.
        if library.internal_api != "blis"
        and getattr(library, "threading_layer", None) not in ("disabled", "sequential")
    )
    return min(filter(None, counts), default=None)


def _is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook cell, where a line can be redrawn."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


class Options:
    """A native call's limits, device and progress listener. `None` stands for the defaults."""

    def __init__(
        self,
        max_memory: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str = "cpu",
    ) -> None:
        self.max_memory = max_memory
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device
        self._last_position: tuple[str, int] | None = None
        self._line_length = 0

    def show_notice(self, message: str) -> None:
        """Warn that the call will be long, and enable the progress bar if interactive."""
        self.close()
        warn([message])
        self.verbose = self.verbose or _is_interactive()

    def show_progress(self, stage: str, fraction: float) -> None:
        """Show that `fraction` of `stage` is complete."""
        if not self.verbose or sys.stderr is None:
            return
        redraw = _is_interactive()
        position = (stage, int(fraction * (100 if redraw else _LOG_STEPS)))
        if position == self._last_position:
            return
        self._last_position = position
        line = f"kpca [{'#' * int(fraction * _BAR_WIDTH):<{_BAR_WIDTH}}] {fraction:4.0%} {stage}"
        if redraw:
            self._redraw(line[: shutil.get_terminal_size().columns - 1])
        else:
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Erase the progress bar."""
        if self._line_length:
            self._redraw("")
            print(end="\r", file=sys.stderr, flush=True)

    def _redraw(self, line: str) -> None:
        print(f"\r{line:<{self._line_length}}", end="", file=sys.stderr, flush=True)
        self._line_length = len(line)
