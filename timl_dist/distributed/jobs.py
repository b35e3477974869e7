"""Submits, follows and stops jobs, through Ray's Jobs API."""

import asyncio
import logging
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from timl_dist.distributed.cluster import environment
from timl_dist.errors import InputError, RunError, require

STOPPED_CODE = 143
CHATTY_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk", "ray._private.runtime_env")
POLL_S, RECONNECT_S = 0.5, 300.0


class Status(NamedTuple):
    job: str
    status: str
    """PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED."""
    exit_code: int | None
    """None until it has ended."""
    message: str


class Job:
    """A job on the cluster whose dashboard is at `address`."""

    def __init__(self, id: str, address: str) -> None:
        require(
            address.startswith(("http://", "https://")),
            f"The address must be the URL of Ray's dashboard, such as http://HOST:8265, but is {address!r}.",
        )
        self.id, self.address = id, address.rstrip("/")
        for name in CHATTY_LOGGERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        # Ray would prefer this variable, or RAY_ADDRESS, to the address that it is given.
        with self._asking(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self._client = JobSubmissionClient(self.address)

    def status(self) -> Status:
        with self._asking():
            info = self._client.get_job_info(self.id)
        codes = {JobStatus.SUCCEEDED: 0, JobStatus.STOPPED: STOPPED_CODE, JobStatus.FAILED: info.driver_exit_code or 1}
        code = codes.get(info.status)
        message = (info.message or "").partition(", last available logs")[0]
        return Status(self.id, info.status.value, 128 - code if code and code < 0 else code, message)

    def logs(self) -> str:
        with self._asking():
            return self._client.get_job_logs(self.id)

    def follow(self, write: Callable[[str], object] = lambda _: None) -> Status:
        """Passes on the job's log as it grows, through lost connections, until the job has ended."""
        written, heard_s = 0, time.monotonic()

        async def tail() -> None:
            nonlocal written, heard_s
            position = 0
            async for text in self._client.tail_job_logs(self.id):
                write(text[max(0, written - position) :])
                position += len(text)
                written, heard_s = max(written, position), time.monotonic()

        status = self.status()
        while status.exit_code is None:
            try:
                asyncio.run(tail())
                status = self.status()
            except (aiohttp.ClientError, RuntimeError, TimeoutError):
                if time.monotonic() - heard_s > RECONNECT_S:
                    raise RunError(f"The cluster at {self.address} has gone silent. {self.id} may still run.") from None
            time.sleep(POLL_S)
        write(self.logs()[written:])
        return status

    def stop(self) -> Status:
        """Returns once the job has written its checkpoint and ended."""
        with self._asking():
            self._client.stop_job(self.id)
        while (status := self.status()).exit_code is None:
            time.sleep(POLL_S)
        return status

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"The cluster at {self.address} needs its token. Put it in RAY_AUTH_TOKEN, or in ~/.ray/auth_token."
            ) from None
        except OSError:
            raise RunError(f"No Ray dashboard answers at {self.address}.") from None
        except RuntimeError as error:
            require("status code 404" not in str(error), f"There is no job {self.id!r} at {self.address}.")
            raise RunError(f"The cluster at {self.address} refuses: {str(error)[:300]}") from None


def submit(spec: str | Path | Mapping[str, Any], address: str, settings: Mapping[str, Any] | None = None) -> Job:
    """Sends the job in a YAML file or a mapping, with its config, the user's code and this package.

    `settings` override the job's own. It returns at once, and `follow` waits for the end.
    """
    from timl_dist.data.yaml_file import read_yaml
    from timl_dist.distributed.job_spec import JobSpec, pack  # it loads torch, which following a job does not need
    from timl_dist.training.config import checked, flatten

    content, folder = (spec, Path()) if isinstance(spec, Mapping) else (read_yaml(spec), Path(spec).parent)
    given = checked(JobSpec, content, "A job")
    given = given.model_copy(update={"settings": flatten(given.settings) | flatten(settings or {})})
    with tempfile.TemporaryDirectory(prefix="timl-job-") as staging:
        command, runtime = pack(given, folder, address, Path(staging))
        job = Job(f"timl-{given.command}-{secrets.token_hex(4)}", address)
        with job._asking():
            job._client.submit_job(entrypoint=command, submission_id=job.id, runtime_env=runtime)
    return job
