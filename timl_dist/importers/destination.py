"""Where an import works, and how its store appears whole or not at all."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upath import UPath

from timl_dist.data.claims import claimed
from timl_dist.data.files import Location, absolute, as_path, is_vacant, move, remove, write_bytes
from timl_dist.data.store import MANIFEST_KEY, ROOT_FILE, Store
from timl_dist.errors import require


@dataclass(frozen=True)
class Destination:
    target: UPath
    scratch: UPath
    """Beside the target, so that workers that can write one can write the other."""
    scheduler: Any

    @property
    def draft(self) -> UPath:
        return self.scratch / "store"

    def publish(self) -> Store:
        write_bytes(self.scratch / "moving", b"")
        move(self.draft, self.target, last=ROOT_FILE)
        return Store(self.target)


@contextmanager
def destination(location: Location, overwrite: bool, scheduler: Any) -> Iterator[Destination]:
    """Clears away what a killed import of this store left."""
    target = as_path(absolute(location))
    work = target.with_name(f".{target.name}.import")
    with claimed(work), warnings.catch_warnings():  # libraries that filter warnings in threads leave filters behind
        scratch = work / "scratch"
        try:
            if (scratch / "moving").exists() and not isinstance(target, Path) and not (target / ROOT_FILE).exists():
                remove(target)
            remove(scratch)
            _check(location, overwrite)
            if isinstance(scratch, Path):
                scratch.mkdir()
            yield Destination(target, scratch, scheduler)
        finally:
            remove(work if isinstance(work, Path) else scratch)
    if not isinstance(work, Path):  # a lease is written to as it is released
        remove(work)


def _check(location: Location, overwrite: bool) -> None:
    if not is_vacant(location):
        require(overwrite, f"{location} exists already. Choose another name, or replace it with --overwrite.")
        root = as_path(location) / ROOT_FILE
        is_store = root.is_file() and f'"{MANIFEST_KEY}"' in root.read_text()
        require(is_store, f"{location} is not a store, so --overwrite leaves it alone. Choose another name.")
