"""The connection to MLflow."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from timl_dist.errors import InputError

EMBEDDED_STORE = "mlflow.db"


def connect() -> MlflowClient:
    """To `MLFLOW_TRACKING_URI`, or else to the SQLite store in the working folder."""
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    if mlflow.is_tracking_uri_set():
        return MlflowClient()
    path = Path(EMBEDDED_STORE).absolute()
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):  # two processes would crash in its migration
        return MlflowClient(f"sqlite:///{path}")


@contextmanager
def downloaded(uri: str) -> Iterator[str]:
    """Yields a local copy of the folder at an MLflow URI."""
    with tempfile.TemporaryDirectory(prefix="timl-model-") as folder:
        try:
            tracking_uri = connect().tracking_uri
            local = mlflow.artifacts.download_artifacts(
                uri, dst_path=folder, tracking_uri=tracking_uri, registry_uri=tracking_uri
            )
        except (MlflowException, OSError) as error:
            raise InputError(f"MLflow cannot fetch {uri}: {error}") from None
        yield local
