#!/usr/bin/env bash
# Installs SeaweedFS, PostgreSQL and Docker Compose from conda-forge into DIR/bin: infra/install-services.sh DIR
set -euo pipefail

[ ! -x "$1/bin/weed" ] || exit 0
installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "Error: this needs micromamba, mamba or conda." >&2; exit 1; }
# SeaweedFS 4.12 to 4.20 start to spin on a core or two after a while (its issue 9045).
"$installer" create --quiet --yes --prefix "$(realpath -m "$1")" --override-channels --channel conda-forge \
    'seaweedfs<4.12|>=4.21' postgresql docker-compose
