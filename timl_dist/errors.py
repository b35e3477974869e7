"""The errors that a user can put right. The command line prints their message and no traceback."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

_is_discreet = ContextVar("is_discreet", default=False)


class InputError(ValueError):
    """A file, column, argument or setting is wrong. The message says which."""


class RowError(InputError):
    """Takes a table's row, and the rest of the sentence that starts with it."""

    def __str__(self) -> str:
        return f"row {self.args[0]}{self.args[1]}"


class RunError(RuntimeError):
    """A run cannot go on, though its inputs were well formed."""


class Diverged(RunError):
    """The gradient stays infinite or NaN, as it would again."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_known(name: str, known: Collection[str], message: str) -> None:
    """The search for a near name is slow, so it waits for a failure."""
    if name not in known:
        raise InputError(f"{message} {suggestion(name, known)}")


def require_format(found: int, newest: int, where: object) -> None:
    require(found <= newest, f"{where} has the format {found}, which needs a newer timl-dist.")


@contextmanager
def discreetly() -> Iterator[None]:
    """Errors raised within say where the data is wrong, but quote none of it."""
    token = _is_discreet.set(True)
    try:
        yield
    finally:
        _is_discreet.reset(token)


def cell(content: object, instead: str = "the value") -> str:
    """Some of the user's data, for a message."""
    text = f"{content:g}" if isinstance(content, Real) else str(content)
    return instead if text and _is_discreet.get() else text


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, and a count of the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)[:60]) for name in names[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"There are {listing(known, 12)}."
