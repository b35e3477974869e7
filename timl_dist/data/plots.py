"""The style that every plot shares."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib

STYLE = {
    "text.parse_math": False,  # names are the user's text
    "svg.fonttype": "none",
    "svg.hashsalt": "timl",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks a letter of the user's
        yield
