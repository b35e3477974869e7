#!/usr/bin/env bash
# Installs SeaweedFS, PostgreSQL and Docker Compose from conda-forge into DIR/bin: infra/install-services.sh DIR
set -euo pipefail

[ ! -x "$1/bin/weed" ] || exit 0
installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "Error: this needs micromamba, mamba or conda." >&2; exit 1; }
"$installer" create --quiet --yes --prefix "$(realpath -m "$1")" --override-channels --channel conda-forge \
    seaweedfs postgresql docker-compose
