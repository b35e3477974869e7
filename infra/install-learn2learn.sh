#!/usr/bin/env bash
# Installs learn2learn for the given Python, unless it is there already. Needs a C compiler.
#
# Its release ships C files that Python 3.11 cannot compile, so Cython must make them again. Its own dependencies
# (gym, torchvision) are left out: the MAML class needs none of them.
set -euo pipefail

python=${1:-python3}
if "$python" -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("learn2learn"))'; then
    exit 0
fi
"$python" -m pip install --quiet --constraint "$(dirname "$0")/../constraints.txt" cython setuptools wheel tqdm requests
CFLAGS=-O0 "$python" -m pip install --quiet --use-pep517 --no-deps --no-build-isolation \
    --config-settings=--global-option=build_ext learn2learn==0.2.0
