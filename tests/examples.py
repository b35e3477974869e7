"""Runs the manual's examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def activated():
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(language, code, folder):
    """An example whose first line is a file's name is saved as that file."""
    if name := re.match(r"# (\w+\.\w+)\n", code):
        (folder / name[1]).write_text(code)
        return
    words = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", code]
    done = subprocess.run(words, cwd=folder, env=activated(), capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stderr}"
