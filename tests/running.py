"""Runs training without MLflow, and the installed command."""

import json
import subprocess
import sys
from pathlib import Path

from tests.tables import SMALL
from timl_dist.training.pool import LocalPool
from timl_dist.training.run import Run

TIML = str(Path(sys.executable).with_name("timl"))


def trained(store, out, settings=None, pool=None, on_event=id):
    """The run's result, and its events."""
    run, events = Run(store.location, out, SMALL | (settings or {})), []
    with run.opened():
        run.begin()
        run.train(pool or LocalPool(), lambda event: (events.append(event), on_event(event)))
        return run.finish(0, "unrecorded"), events


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def command(*words, **options):
    return subprocess.run([TIML, *map(str, words)], capture_output=True, text=True, timeout=600, **options)


def result_of(*words, **options):
    done = command(*words, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
