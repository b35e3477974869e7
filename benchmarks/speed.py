"""Times `timl train` on crop.yaml beside a learn2learn loop, on one core: python benchmarks/speed.py [PEER ...]

Where the script that TIML_PEERS names exists, its peers are timed too. learn2learn is always among them.
"""

import os
import sys
import tempfile
from pathlib import Path

from random_store import write_random_store
from timing import CROP, HERE, TIML, last_line, ms_per_episode

PEERS = Path(os.environ.get("TIML_PEERS", HERE.parents[1] / "shared/bench/peers.py")).resolve()


def main(*more_peers: str) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        write_random_store(Path(folder, "random.zarr"))
        run = last_line(folder, TIML, "train", "random.zarr", "--out", "run", "--config", CROP, "--json")
        peers = {"learn2learn": last_line(folder, sys.executable, HERE / "learn2learn_loop.py")}
        if PEERS.exists():
            for name, ms in last_line(folder, sys.executable, PEERS, "crop", "learn2learn", *more_peers).items():
                peers[name] = min(ms, peers.get(name, ms))
    ours = ms_per_episode(run)
    print(f"{'timl train':14}{ours:6.2f} ms an episode, after {run['startup_seconds']:.0f} s of start-up")
    for name, ms in peers.items():
        print(f"{name:14}{ms:6.2f} ms an episode: timl is {ms / ours:.2f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
