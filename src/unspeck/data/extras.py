"""Libraries that are installed only on request."""

import shlex
import sys
from importlib.util import find_spec
from typing import Any

from unspeck.data.errors import InputError


def require(extra: str, library: str, job: object) -> None:
    """The command names this very Python. Any other pip would not know unspeck, and would look for it on PyPI."""
    if find_spec(library) is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", f"unspeck[{extra}]"])
        raise InputError(f"{job} needs {library}. Install it with: {command}")


def is_of(item: Any, library: str, kind: str) -> bool:
    """Whoever holds such an object has imported its library, so nobody else need install it or wait for it."""
    return library in sys.modules and isinstance(item, getattr(sys.modules[library], kind))
