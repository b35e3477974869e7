"""Files and folders that appear whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

import pandas as pd
from upath import UPath

from timl_dist.errors import require

Location = str | PurePath | UPath
FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d*\.?\d+$)")


@contextmanager
def staged(target: Location) -> Iterator[UPath]:
    """Yields a path beside `target` to write a file or folder to, which takes the target's place on success."""
    target = UPath(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (target.with_name(f".{secrets.token_hex(4)}-{kind}-{target.name}") for kind in ("partial", "old"))
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(old)
        if isinstance(draft, Path):
            draft.replace(target)
        else:
            draft.rename(target, recursive=True)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        _remove(draft)
        _remove(old)


def _remove(path: UPath) -> None:
    if isinstance(path, Path) and path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.fs.rm(path.path, recursive=True)


def write_bytes(target: Location, content: bytes) -> None:
    with staged(target) as draft, draft.open("wb") as file:
        file.write(content)
        if isinstance(draft, Path):
            file.flush()
            os.fsync(file.fileno())


def write_csv(target: Location, frame: pd.DataFrame) -> None:
    """Writes a table in which text that a spreadsheet would run as a formula starts with an apostrophe."""
    require(not UPath(target).is_dir(), f"{target} is a folder. Name a file to write.")
    frame = frame.rename(columns=_inert)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(_inert)
    write_bytes(target, frame.to_csv(index=False).encode())


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def is_vacant(path: Location) -> bool:
    path = UPath(path)
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def is_mlflow_uri(location: Location) -> bool:
    return str(location).startswith(("runs:/", "models:/", "mlflow-artifacts:/"))
