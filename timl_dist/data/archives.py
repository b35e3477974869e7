"""Limits on what a compressed file may unpack to."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from timl_dist.errors import InputError, require

MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 64 * 2**20
MAX_MEMBERS = 5_000_000


def check_expansion(path: object, packed: int, unpacked: int) -> None:
    require(
        unpacked <= max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed),
        f"{path} unpacks to over {MAX_EXPANSION} times its size, the limit. If that is right, unpack it first.",
    )


@contextmanager
def open_zip(file: str | IO[bytes], path: object) -> Iterator[zipfile.ZipFile]:
    """Goes by the sizes that the archive declares, which `zipfile` holds it to."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            require(len(members) <= MAX_MEMBERS, f"{path} holds over {MAX_MEMBERS:,} files, which is the limit.")
            check_expansion(path, sum(m.compress_size for m in members), sum(m.file_size for m in members))
            yield archive
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged: {error}.") from None
