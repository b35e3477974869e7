#!/usr/bin/env bash
# Prints fresh secrets for the stack: infra/secrets.sh >infra/.env
set -euo pipefail

for name in AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY POSTGRES_PASSWORD RAY_AUTH_TOKEN; do
    echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')"
done
