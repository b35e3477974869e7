import resource
import signal
from pathlib import Path

import pytest

import timl_dist as timl
from tests.running import saved_step, trained
from tests.tables import SMALL
from timl_dist.training.events import Checkpointed, Validated
from timl_dist.training.ledger import Ledger
from timl_dist.training.pool import LocalPool
from timl_dist.training.run import Run

SETTINGS = {"train.steps": 12, "validation.every": 4, "forget.window": 1, "forget.threshold": 0.6}


@pytest.fixture(scope="module")
def whole(crop_store, tmp_path_factory):
    return trained(crop_store, tmp_path_factory.mktemp("whole"), SETTINGS)


@pytest.mark.parametrize(("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
@pytest.mark.parametrize(
    ("owner", "method", "call", "step"),
    [(LocalPool, "run", 6, 5), (Ledger, "record", 6, 6), (LocalPool, "validate", 2, 8), (LocalPool, "validate", 3, 12)],
)
def test_a_signal_at_any_moment_checkpoints(crop_store, whole, monkeypatch, number, error, owner, method, call, step):
    original, calls = getattr(owner, method), iter(range(1, 99))

    def signalled(*args):
        if next(calls) == call:
            signal.raise_signal(number)
        return original(*args)

    monkeypatch.setattr(owner, method, signalled)
    events, handler = [], signal.getsignal(signal.SIGTERM)
    with pytest.raises(error):
        trained(crop_store, "run", SETTINGS, on_event=events.append)
    assert saved_step("run") == step
    result, _ = trained(crop_store, "run", SETTINGS, on_event=events.append)
    assert result.weights_sha256 == whole[0].weights_sha256
    assert Path("run/ledger.csv").read_text() == Path(whole[0].out, "ledger.csv").read_text()
    assert [e for e in events if isinstance(e, Validated)] == [e for e in whole[1] if isinstance(e, Validated)]
    assert signal.getsignal(signal.SIGTERM) == handler


def test_a_full_disk_leaves_the_last_checkpoint_good(crop_store, whole):
    """The kernel refuses the write part of the way through, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(event):
        if event == Checkpointed(3):
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))

    try:
        with pytest.raises(timl.RunError, match=r"checkpoint.safetensors cannot be written: File too large"):
            trained(crop_store, "run", SETTINGS | {"train.checkpoint_every": 3}, on_event=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (saved_step("run"), list(Path("run").glob(".*partial*"))) == (3, [])
    assert trained(crop_store, "run", SETTINGS)[0].weights_sha256 == whole[0].weights_sha256


def test_a_resume_may_change_what_cannot_change_the_result(crop_store):
    trained(crop_store, "run")
    changes = {"train.cache_mb": 1, "train.checkpoint_every": 7, "workers.cpus": 2, "workers.deadline_s": 5}
    assert changes.items() <= Run(crop_store.location, "run", changes).config.settings.items()


def test_a_run_that_waited_for_the_folder_goes_on_from_what_it_finds_there(crop_store):
    late = Run(crop_store.location, "run", SMALL)
    trained(crop_store, "run")
    with late.opened():
        assert late.is_trained
