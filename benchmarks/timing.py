"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CROP = HERE / "crop.yaml"
TIML = Path(sys.executable).with_name("timl")
PEAK_OF_CHILD = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""
"""A child's peak counts its parent's size, so the parent is a small process."""


def last_line(folder: object, *command: object) -> Any:
    """The JSON that a command ends with."""
    done = subprocess.run(list(map(str, command)), cwd=str(folder), check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def ms_per_episode(run: dict[str, Any]) -> float:
    """From what `timl train --json` printed. Start-up holds the first step."""
    return 1000 * run["train_seconds"] / (run["episodes"] * (1 - 1 / run["steps"]))


def measured(*command: object) -> tuple[float, float]:
    """A command's seconds, and the most megabytes that it held."""
    started_s = time.perf_counter()
    megabytes = last_line(".", sys.executable, "-S", "-c", PEAK_OF_CHILD, *command)
    return time.perf_counter() - started_s, megabytes
