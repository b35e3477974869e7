"""Trains under seeded faults, and compares with an undisturbed run: python -m tests.chaos [FAULTS] [SEED]"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil

from tests import tables
from tests.running import TIML, flags, saved_step, wait_until

WEIGHTS = {
    "kill_worker": 8,
    "freeze_worker": 5,
    "kill_node": 2,
    "kill_coordinator_in_checkpoint": 2,
    "kill_coordinator": 1,
    "terminate_coordinator": 1,
}
STEPS_PER_FAULT = 30
MODULE = '''
import os, time
from torch import nn

class Slow(nn.Sequential):
    """Dawdles while a file exists, so that faults land in mid-step and the run outlasts them."""

    def forward(self, x):
        time.sleep(0.04 * os.path.exists({flag!r}))
        return super().forward(x.flatten(1))

def make():
    return Slow(nn.Linear(16, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
'''


def busy_workers(root):
    """The workers below a process that are in mid-step."""
    found = []
    for process in psutil.Process(root).children(recursive=True):
        with suppress(psutil.Error, IndexError):
            if process.cmdline()[0].strip() == "ray::WorkerActor.work" and process.status() != psutil.STATUS_STOPPED:
                found.append(process)
    return found


@contextmanager
def cluster_of(*cpus):
    """A head and further nodes, with these CPUs, on loopback and reporting to nobody."""
    from ray.cluster_utils import Cluster

    from timl_dist.distributed.cluster import environment, privacy

    with privacy() as home, environment({"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}):
        cluster = Cluster()
        try:
            for count in cpus:
                add_node(cluster, count)
            yield cluster
        finally:
            cluster.shutdown()


def add_node(cluster, cpus):
    return cluster.add_node(num_cpus=cpus, include_dashboard=False)


class Chaos:
    def __init__(self, cluster, words, rng):
        self.cluster, self.rng, self.frozen = cluster, rng, []
        self.words = [TIML, *words, "--address", cluster.address, "--workers", "3"]
        self.start()

    def start(self):
        with Path("log").open("a") as log:
            self.coordinator = subprocess.Popen(self.words, stdout=log, stderr=log)

    def await_progress(self):
        step = saved_step("run")
        wait_until(lambda: self.coordinator.poll() is not None or saved_step("run") > max(step, 0))
        assert self.coordinator.poll() is None, Path("log").read_text()

    def worker(self):
        return self.rng.choice(wait_until(lambda: busy_workers(os.getpid())))

    def kill_worker(self):
        self.worker().kill()

    def freeze_worker(self):
        self.frozen.append(self.worker())
        self.frozen[-1].suspend()

    def kill_node(self):
        def node_of(worker):
            raylets = {node.all_processes["raylet"][0].process.pid: node for node in self.cluster.worker_nodes}
            return raylets.get(worker.ppid())

        self.cluster.remove_node(wait_until(lambda: node_of(self.worker())), allow_graceful=False)
        add_node(self.cluster, 2)

    def kill_coordinator(self):
        self.coordinator.kill()
        self.coordinator.wait()
        self.start()

    def terminate_coordinator(self):
        self.coordinator.terminate()
        assert self.coordinator.wait() == 143
        self.start()

    def kill_coordinator_in_checkpoint(self):
        """Stops it when it is seen writing, and kills it only if the draft is still there."""
        process = psutil.Process(self.coordinator.pid)
        while self.coordinator.poll() is None:
            if self.is_writing():
                process.suspend()
                wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
                if self.is_writing():
                    return self.kill_coordinator()
                process.resume()
        raise AssertionError("the run ended first")

    def is_writing(self):
        return any("-partial-checkpoint" in name for name in os.listdir("run"))  # noqa: PTH208


def withstand(kinds, seed):
    """Works in the current folder, and raises if the faults left a trace in the weights, the ledger or MLflow."""
    import timl_dist as timl
    from timl_dist.tracking.client import connect

    Path("slow.py").write_text(MODULE.format(flag=str(flag := Path("dawdle").absolute())))
    store = tables.imported(tables.crops(), Path.cwd()).location
    settings = tables.SMALL | {"model.factory": "slow:make", "model.modulate": ["0"], "workers.deadline_s": 3}
    settings |= {"train.steps": STEPS_PER_FAULT * len(kinds), "train.checkpoint_every": 2, "validation.every": 7}
    settings |= {"forget.window": 3 * len(kinds), "forget.threshold": 0.9}
    calm = timl.train(store, "calm", settings=settings)
    assert calm.forgotten > 0
    flag.touch()
    with cluster_of(0, 2, 2) as cluster:
        chaos = Chaos(cluster, ["train", store, "--out", "run", *flags(settings)], random.Random(seed))
        try:
            for kind in kinds:
                chaos.await_progress()
                time.sleep(chaos.rng.uniform(0, 0.3))
                getattr(chaos, kind)()
                print(f"step {saved_step('run')}: {kind}", flush=True)
            flag.unlink()
            assert chaos.coordinator.wait(600) == 0, Path("log").read_text()
            wait_until(lambda: not any(worker.is_running() for worker in chaos.frozen))
        finally:
            chaos.coordinator.kill()
            chaos.coordinator.wait()
            for worker in chaos.frozen:
                with suppress(psutil.NoSuchProcess):
                    worker.send_signal(signal.SIGKILL)
    assert timl.load("run", trust_code=True).saved.weights_sha256 == calm.weights_sha256
    assert Path("run/ledger.csv").read_text() == Path("calm/ledger.csv").read_text()
    assert not list(Path("run").glob(".*partial*"))
    client = connect()
    (run,) = client.search_runs([client.get_run(calm.run_id).info.experiment_id], "attributes.run_name = 'run'")
    assert run.info.status == "FINISHED"
    for curve in ("lr", "validation_auc"):
        points = (
            [(p.step, p.value) for p in client.get_metric_history(id, curve)] for id in (run.info.run_id, calm.run_id)
        )
        assert sorted(next(points)) == sorted(next(points))


def main(faults=50, seed=0):
    rng = random.Random(seed)
    kinds = [*WEIGHTS, *rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=faults - len(WEIGHTS))]
    rng.shuffle(kinds)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        withstand(kinds, seed)
    print(f"The weights, the ledger and the curves are those of an undisturbed run, after {dict(Counter(kinds))}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
