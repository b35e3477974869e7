"""The connection to MLflow."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import mlflow
from mlflow import MlflowClient
from mlflow.entities import Param
from mlflow.exceptions import MlflowException
from upath import UPath

from timl_dist.data.files import write_bytes
from timl_dist.errors import InputError, RunError

EMBEDDED_STORE = "mlflow.db"
EXPERIMENT = "timl"
RUN_ID = "mlflow-run-id"
MAX_PARAM_CHARACTERS = 6000


def connect() -> MlflowClient:
    """To `MLFLOW_TRACKING_URI`, or else to the SQLite store in the working folder."""
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    if mlflow.is_tracking_uri_set():
        return MlflowClient()
    path = Path(EMBEDDED_STORE).absolute()
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):  # two processes would crash in its migration
        return MlflowClient(f"sqlite:///{path}")


class FolderRun:
    """The MLflow run of a folder. The folder keeps its id, so that resumed work goes on in it."""

    def __init__(self, folder: UPath, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        self.folder, self.client = folder, connect()
        self.run_id = self._earlier() or self._new(params, tags)

    def _earlier(self) -> str | None:
        if not (file := self.folder / RUN_ID).exists():
            return None
        try:
            self.client.update_run(run_id := file.read_text().strip(), "RUNNING")
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST" and "active" not in error.message:
                raise
            return None  # it was recorded in another MLflow store, or deleted since
        return run_id

    def _new(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        run = self.client.create_run(self._experiment(), tags={"mlflow.runName": self.folder.name, **tags})
        logged = [Param(key, str(value)[:MAX_PARAM_CHARACTERS]) for key, value in params.items()]
        self.client.log_batch(run.info.run_id, params=logged)
        write_bytes(self.folder / RUN_ID, run.info.run_id.encode())
        return str(run.info.run_id)

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
        if self.client.get_experiment_by_name(name) is None:
            try:
                self.client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run got there first
                    raise
        return str(self.client.get_experiment_by_name(name).experiment_id)  # type: ignore[union-attr]

    def log_files(self, names: Iterable[str]) -> None:
        with tempfile.TemporaryDirectory(prefix="timl-artifacts-") as copies:  # the folder may not be on a local disk
            for name in names:
                write_bytes(Path(copies, name), (self.folder / name).read_bytes())
            self.client.log_artifacts(self.run_id, copies)


@contextmanager
def folder_run(folder: UPath, params: Mapping[str, Any], tags: Mapping[str, str]) -> Iterator[FolderRun]:
    """Ends the run in the state that the block ends in."""
    try:
        run, status = FolderRun(folder, params, tags), "FAILED"
        try:
            yield run
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            run.client.set_terminated(run.run_id, status)
    except MlflowException as error:
        raise RunError(f"MLflow failed: {error.message[:300]}\nOnce it works, the same command resumes.") from None


@contextmanager
def downloaded(uri: str) -> Iterator[str]:
    """Yields a local copy of the folder at an MLflow URI."""
    with tempfile.TemporaryDirectory(prefix="timl-model-") as folder:
        try:
            server = connect().tracking_uri
            local = mlflow.artifacts.download_artifacts(uri, dst_path=folder, tracking_uri=server, registry_uri=server)
        except (MlflowException, OSError) as error:
            raise InputError(f"MLflow cannot fetch {uri}: {error}") from None
        yield local
