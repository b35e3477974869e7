"""One safetensors file that holds arrays and a JSON record, with a format version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from timl_dist.data.files import Location, as_path, read_bytes, write_bytes
from timl_dist.errors import InputError, require, require_format

Array = TypeVar("Array")
Arrays = dict[str, NDArray[Any]]
RECORD, CHECKSUM = "record.json", "sha256"


def digest(arrays: Mapping[str, NDArray[Any]]) -> str:
    """The SHA-256 of each array's name and bytes, in order of name."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(name.encode())
        total.update(arrays[name].tobytes())
    return total.hexdigest()


def write_arrays(path: Location, arrays: Arrays, record: Mapping[str, Any]) -> None:
    content = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    content[RECORD] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    content[CHECKSUM] = np.frombuffer(digest(content).encode(), np.uint8)
    write_bytes(path, safetensors.numpy.save(content))


def read_arrays(path: Location, newest_format: int) -> tuple[Arrays, dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(read_bytes(as_path(path)))
        intact = arrays.pop(CHECKSUM).tobytes() == digest(arrays).encode()
    except (KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    require(intact, f"{path} is damaged: it does not match its checksum.")
    record = json.loads(arrays.pop(RECORD).tobytes())
    require_format(record.pop("format_version"), newest_format, path)
    return arrays, record


def prefixed(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
