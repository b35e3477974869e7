"""The errors that a user can put right. The command line prints their message and no traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, column, argument or setting is wrong. The message says which."""


class RunError(RuntimeError):
    """A run cannot go on, though its inputs were well formed."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, and a count of the rest."""
    quoted = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"There are {listing(known, 12)}."
