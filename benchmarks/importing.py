"""Imports long tables of some sizes, beside Dask's reading of them: python benchmarks/importing.py FOLDER [GB ...]

A table has one date's rows after another's, so that each sample is spread over the whole file.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import TIML, measured

DATES, BYTES_A_ROW, SAMPLES_AT_ONCE = 23, 62, 200_000
READ = "import sys, dask.dataframe as dd; dd.read_csv(sys.argv[1]).map_partitions(len).compute()"


def write_table(path: Path, gigabytes: float) -> None:
    samples, labels = round(gigabytes * 1e9 / BYTES_A_ROW / DATES), pa.array(["cotton", "wheat", "rice", "orchard"])
    with path.open("wb") as file:
        for step in range(DATES):
            for start in range(0, samples, SAMPLES_AT_ONCE):
                ids = np.arange(start, min(samples, start + SAMPLES_AT_ONCE))
                lat, lon = np.random.default_rng(start).uniform(30, 45, (2, len(ids))).round(6)
                ndvi, evi = np.random.default_rng([start, step]).random((2, len(ids))).round(6)
                date = pa.repeat(str(np.datetime64("2020-09-01") + 16 * step), len(ids))
                table = {
                    "id": ids,
                    "lat": lat,
                    "lon": lon,
                    "crop": labels.take(ids % 4),
                    "date": date,
                    "ndvi": ndvi,
                    "evi": evi,
                }
                pyarrow.csv.write_csv(
                    pa.table(table),
                    file,
                    pyarrow.csv.WriteOptions(include_header=not file.tell(), quoting_style="none"),
                )


if __name__ == "__main__":
    table, store = Path(sys.argv[1], "long.csv"), Path(sys.argv[1], "long.zarr")
    columns = ["--id", "id", "--label", "crop", "--time", "date", "--series", "ndvi", "--series", "evi"]
    for size in map(float, sys.argv[2:] or (0.5, 5)):
        write_table(table, size)
        read_s, _ = measured(sys.executable, "-c", READ, table)
        import_s, megabytes = measured(TIML, "import", "table", table, store, *columns)
        print(
            f"{table.stat().st_size / 1e9:.2f} GB: {import_s:.0f} s in {megabytes:.0f} MB,",
            f"{import_s / read_s:.1f} times Dask's {read_s:.1f} s",
            flush=True,
        )
        shutil.rmtree(store)
        table.unlink()
