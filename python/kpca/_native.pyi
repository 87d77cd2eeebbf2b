from os import PathLike
from typing import Any

__version__: str

def run_command(arguments: list[str]) -> int: ...
def load(path: str | PathLike[str]) -> tuple[str, Any, list[str] | None, str | None]: ...
