"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CROP = HERE / "crop.yaml"
TIML = Path(sys.executable).with_name("timl")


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
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - started_s, usage.ru_maxrss / 1024
