"""Times `timl train` on crop.yaml beside a learn2learn loop, on one core: python benchmarks/speed.py [PEER ...]

Where the script that TIML_PEERS names exists, its peers are timed too. learn2learn is always among them.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from random_store import write_random_store

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("TIML_PEERS", HERE.parents[1] / "shared/bench/peers.py")).resolve()


def last_line(folder: str, *command: object) -> Any:
    output = subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main(*more_peers: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        write_random_store(Path(folder, "random.zarr"))
        timl = Path(sys.executable).with_name("timl")
        run = last_line(folder, timl, "train", "random.zarr", "--out", "run", "--config", HERE / "crop.yaml", "--json")
        peers = {"learn2learn": last_line(folder, sys.executable, HERE / "learn2learn_loop.py")}
        if PEERS.exists():
            for name, ms in last_line(folder, sys.executable, PEERS, "crop", "learn2learn", *more_peers).items():
                peers[name] = min(ms, peers.get(name, ms))
    ours = 1000 * run["train_seconds"] / (run["episodes"] * (1 - 1 / run["steps"]))  # start-up holds the first step
    print(f"{'timl train':14}{ours:6.2f} ms an episode, after {run['startup_seconds']:.0f} s of start-up")
    for name, ms in peers.items():
        print(f"{name:14}{ms:6.2f} ms an episode: timl is {ms / ours:.2f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
