"""Runs infra/stack.sh, on this host or on hosts that are network namespaces."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.examples import ROOT
from tests.running import needed, wait_until

PATH = os.pathsep.join([str(Path(sys.executable).parent), str(Path(sys.prefix, "services/bin")), os.environ["PATH"]])
HEAD, NODE = "10.77.0.1", "10.77.0.2"


@contextmanager
def stack(folder, role, host="127.0.0.1", enter=()):
    """Yields the variables that point a process at it, and the script's process."""
    needed(shutil.which("weed", path=PATH), "no SeaweedFS; run infra/install-services.sh .venv/services")
    env = os.environ | {"PATH": PATH, "HOST": host, "CPUS": "1"}
    words = [*enter, ROOT / "infra/stack.sh", folder, role]
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as script:
        try:
            assert "is up" in (said := script.stdout.readline()), said
            words = (Path(folder) / "env").read_text().split()
            yield dict(word.split("=", 1) for word in words if word != "export"), script
        finally:
            script.terminate()


@contextmanager
def two_hosts():
    """Yields the words that enter each of two namespaces, which a veth pair joins. Neither has a default route."""
    can_unshare = (
        shutil.which("ip") and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )
    needed(can_unshare, "network namespaces need root and iproute2")
    with ExitStack() as exits:
        holders = [
            exits.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)) for _ in "ab"
        ]
        wait_until(lambda: all(Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n" for holder in holders))
        head, node = (["nsenter", f"--net=/proc/{holder.pid}/ns/net"] for holder in holders)
        subprocess.check_call([*head, *f"ip link add wire type veth peer name wire netns {holders[1].pid}".split()])
        for enter, address in ((head, HEAD), (node, NODE)):
            script = f"address add {address}/24 dev wire\nlink set wire up\nlink set lo up\n"
            subprocess.run([*enter, "ip", "-batch", "-"], input=script, text=True, check=True)
        yield head, node
