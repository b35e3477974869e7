"""Joins a Ray cluster, or starts a private one that stays on loopback and reports to nobody."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from timl_dist.errors import InputError, RunError

OBJECT_STORE_BYTES = 2**30


@contextmanager
def ray_cluster(address: str | None, cpus: int) -> Iterator[bool]:
    """Yields whether the cluster is private. A connection that the caller has made already is used, and left open."""
    if ray.is_initialized():
        yield False
        return
    with ExitStack() as stack:
        stack.enter_context(_environment({"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}))
        home = None if address else stack.enter_context(_privacy())
        stack.callback(ray.shutdown)
        if home:
            with _environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
                ray.init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=0,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                )
        else:
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        yield home is not None


def results(calls: list[Any]) -> list[Any]:
    """Waits for remote calls. An error that a user can put right arrives as itself, with no remote traceback."""
    try:
        return ray.get(calls)
    except (ray.exceptions.RayActorError, ray.exceptions.WorkerCrashedError):
        raise RunError("A worker died. The same command resumes from the last checkpoint.") from None
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunError):
            raise error.cause from None
        raise


@contextmanager
def _privacy() -> Iterator[str]:
    """Yields the home folder to start Ray in."""
    was_networked, tokens = ray_constants.ENABLE_RAY_CLUSTER, AuthenticationTokenLoader.instance()
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
    with tempfile.TemporaryDirectory(prefix="timl-ray-") as home, _environment(variables):
        # Without this file, a head node asks cloud metadata addresses where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        ray_constants.ENABLE_RAY_CLUSTER = False  # this process read the variable when it imported Ray
        tokens.reset_cache()
        try:
            yield home
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = was_networked
            tokens.reset_cache()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
