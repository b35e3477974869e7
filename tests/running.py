"""Runs training without MLflow, and the installed command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.tables import SMALL
from timl_dist.data.files import as_path
from timl_dist.training.checkpoint import read_checkpoint
from timl_dist.training.pool import LocalPool
from timl_dist.training.run import CHECKPOINT, Run

TIML = str(Path(sys.executable).with_name("timl"))


def trained(store, out, settings=None, pool=None, on_event=id):
    """The run's result, and its events."""
    run, events = Run(store.location, out, SMALL | (settings or {})), []
    with run.opened():
        run.begin()
        run.train(pool or LocalPool(), lambda event: (events.append(event), on_event(event)))
        return run.finish(0, "unrecorded"), events


def needed(condition, lack):
    """Skips a test that this machine cannot run, except in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(lack)


def wait_until(condition, timeout_s=240):
    """A costly condition is asked less often, or it would take a core from what it waits for."""
    deadline, cpu_s = time.monotonic() + timeout_s, time.thread_time()
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(min(0.2, 0.02 + 10 * (time.thread_time() - cpu_s)))
        cpu_s = time.thread_time()
    return found


def saved_step(run):
    try:
        return read_checkpoint(as_path(run) / CHECKPOINT).progress.step
    except FileNotFoundError:
        return -1


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def command(*words, **options):
    return subprocess.run([TIML, *map(str, words)], capture_output=True, text=True, timeout=600, **options)


def result_of(*words, **options):
    done = command(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
