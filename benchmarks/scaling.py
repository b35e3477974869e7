"""Times `timl train` on crop.yaml with two workers and with none: python benchmarks/scaling.py"""

import statistics
import tempfile
from pathlib import Path

from random_store import write_random_store
from timing import CROP, TIML, last_line, ms_per_episode

EPISODES, REPEATS = 5120, 3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_random_store(Path(folder, "random.zarr"))
        for per_step in (128, 32):
            settings = {"episodes_per_step": per_step, "steps": EPISODES // per_step, "compile": True}
            train = [TIML, "train", "random.zarr", "--config", CROP, "--json"]
            train += [f"--set=train.{name}={value}" for name, value in settings.items()]
            rates: dict[int, list[float]] = {0: [], 2: []}
            for repeat in range(REPEATS):
                for workers, found in rates.items():
                    run = last_line(folder, *train, "--workers", workers, "--out", f"{per_step}-{workers}-{repeat}")
                    found.append(1000 / ms_per_episode(run))
            alone, two = map(statistics.median, rates.values())
            print(f"{per_step:3} episodes a step: {alone:.0f} a second alone, {two:.0f} on two: {two / alone:.2f}x")


if __name__ == "__main__":
    main()
