"""A CSV file, read as text in partitions."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import IO, Literal

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from timl_dist.data.files import Location
from timl_dist.data.schema import fold
from timl_dist.errors import InputError, listing, require

SEPARATORS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 50
MAX_LINE_CHARACTERS = 4_000_000
PARTITION_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Spelling:
    """Settles what a file cannot say for itself."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The exact name if there is one, else all that fit the `fnmatch` pattern. Both sides are folded already."""
    names = list(names)
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]


class CsvFile:
    """The header is the first line that names the most of the `expected` columns, under any usual separator."""

    def __init__(self, path: Location, expected: Sequence[str], spelling: Spelling) -> None:
        self.path, self.encoding = str(path), spelling.encoding
        with self._open() as file:
            text = io.TextIOWrapper(file, self.encoding, newline="")
            lines = list(islice(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), MAX_LINES_ABOVE_HEADER + 1))
            require(all(len(line) < MAX_LINE_CHARACTERS for line in lines), f"{path} has a line of over 4 MB.")
            require("\0" not in "".join(lines), f"{path} is not a text file in {self.encoding}. Try --encoding utf-16.")
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            rows = [(n, s, next(csv.reader([line], delimiter=s))) for n, line in enumerate(lines) for s in SEPARATORS]
        rows = [row for row in rows if "".join(row[2]).strip()]
        require(rows, f"{path} is empty.")
        exact, patterns = set(expected), [name for name in expected if set(name) & set("*?[")]

        def merit(row: tuple[int, str, list[str]]) -> tuple[int, int, int]:
            names = set(map(fold, row[2]))
            found = len(names & exact) + sum(bool(matching(pattern, names)) for pattern in patterns)
            return found, -row[0], len(row[2])

        self.lines_above, self.separator, self.header = max(rows, key=merit)
        self.names = [fold(name) for name in self.header]

    def partitions(self, columns: Iterable[str]) -> Iterator[pd.DataFrame]:
        """The named columns that the file has, under their headers as written. The index counts the file's rows."""
        wanted = set(columns)
        chosen = [index for index, name in enumerate(self.names) if name in wanted]
        require(chosen, f"{self.path} has none of the columns {listing(sorted(wanted))}.")
        row = self.lines_above + 2
        with self._open() as file:
            batches = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self.names)))),
                    skip_rows=self.lines_above + 1,
                    block_size=PARTITION_BYTES,
                    encoding=self.encoding,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=lambda bad: "error" if bad.text.strip(" \x1a" + SEPARATORS) else "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(map(str, chosen)),
                    column_types=dict.fromkeys(map(str, chosen), pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            for batch in batches:
                frame = batch.to_pandas().set_axis([self.header[index].strip() for index in chosen], axis=1)
                yield frame.set_axis(pd.RangeIndex(row, row + len(frame)))
                row += len(frame)

    def read(self, columns: Iterable[str]) -> pd.DataFrame:
        partitions = list(self.partitions(columns))
        require(partitions, f"{self.path} has a header but no rows.")
        return pd.concat(partitions)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with fsspec.open(self.path, compression="infer", expand=False) as file:
                yield file
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding} text. Name its encoding, such as --encoding cp1252 or utf-16."
            ) from None
        except FileNotFoundError:
            raise InputError(f"{self.path} does not exist.") from None
        except (OSError, EOFError, LookupError, csv.Error, pa.ArrowInvalid) as error:
            reason = "it has a header but no rows" if "Empty CSV" in str(error) else str(error)[:200]
            raise InputError(f"{self.path} cannot be read as a table: {reason}") from None
