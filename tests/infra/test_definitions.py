"""What cannot run without Docker or Kubernetes is checked against its schema."""

import json
import os
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.running import needed
from tests.stack import PATH, ROOT


def compose_config(**variables):
    needed(program := shutil.which("docker-compose", path=PATH), "no Docker Compose; run infra/install-services.sh")
    words = [program, "--env-file", os.devnull, "--file", ROOT / "infra/compose.yaml", "config", "--format", "json"]
    return subprocess.run(words, env=variables, capture_output=True, text=True)


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    secrets = subprocess.check_output(ROOT / "infra/secrets.sh", text=True)
    assert secrets != subprocess.check_output(ROOT / "infra/secrets.sh", text=True)
    done = compose_config(**dict(line.split("=") for line in secrets.split()))
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_compose_file_has_no_default_secret():
    assert "run infra/secrets.sh" in compose_config().stderr


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_the_pods_of_the_kuberay_manifests_are_valid(name):
    spec = yaml.safe_load((ROOT / f"cluster/{name}.yaml").read_text())["spec"]
    cluster = spec.get("rayClusterSpec", spec)
    templates = [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    for template in [*templates, spec.get("submitterPodTemplate", templates[0])]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, **template}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
