"""An operator is pickled as the call that made it, in plain values and the user's own functions.

Saved files name `kerngrad._pickles.restore`. So that name stays, and it reads every older version.
"""

from typing import Any

import kerngrad

from ._library import unsupported

VERSION = 1


def restore(version: int, maker: str, arguments: dict[str, Any]) -> Any:
    """Calls `load`, `formula`, `map`, `reduce` or `scan`. A Source comes as a tuple."""
    if version > VERSION:
        raise unsupported("a later release of kerngrad pickled this operator; upgrade to open it")
    if isinstance(source := arguments.get("source"), tuple):
        arguments = {**arguments, "source": kerngrad.Source(*source)}
    return getattr(kerngrad, maker)(**arguments)
