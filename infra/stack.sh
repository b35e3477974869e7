#!/usr/bin/env bash
# Runs the stack of compose.yaml without Docker, until it is interrupted:
#
#   infra/stack.sh DIR [all|head|node|s3]
#
# `head` is SeaweedFS as S3, MLflow on PostgreSQL and a Ray head. `node` is a Ray node that joins it. `all` is both.
# `s3` is SeaweedFS alone.
# DIR keeps the data, the logs and the secrets, which are made on first use. `. DIR/env` points a shell at the stack.
#
#   HOST   the address to listen on (127.0.0.1). Any other must be on a network that you trust.
#   CPUS   what each Ray node offers (all of the machine's, shared out)
set -euo pipefail

[ $# -ge 1 ] || { sed -n '2,11s/^# \?//p' "$0" >&2; exit 2; }
role=${2:-all} host=${HOST:-127.0.0.1} infra=$(cd "$(dirname "$0")" && pwd)
cpus=${CPUS:-$(($(nproc) / $([ "$role" = all ] && [ "$(nproc)" -gt 1 ] && echo 2 || echo 1)))}
mkdir -p "$1" && cd "$1"
dir=$PWD
umask 077
mkdir -p logs home

fail() { echo "Error: $*" >&2; exit 1; }

pids=()
start() {
    setsid "${@:2}" >"logs/$1.log" 2>&1 &
    pids+=($!)
}

# The last to start is the first to stop, so that nothing outlives what it depends on.
stop() {
    trap '' INT TERM
    for ((n = ${#pids[@]} - 1; n >= 0; n--)); do
        kill -TERM "${pids[n]}" 2>/dev/null || true
        timeout 5 tail --pid="${pids[n]}" -s 0.1 -f /dev/null || true
        kill -KILL -- "-${pids[n]}" 2>/dev/null || true
    done
}
trap stop EXIT
trap 'exit 0' INT TERM

await() {
    local deadline=$((SECONDS + 180))
    until "${@:2}" >/dev/null 2>&1; do
        for pid in "${pids[@]}"; do kill -0 "$pid" 2>/dev/null || fail "A service ended. See $dir/logs."; done
        [ $SECONDS -lt $deadline ] || fail "$1 did not start. See $dir/logs."
        sleep 0.3
    done
}

listens() { : <"/dev/tcp/$1/$2"; }

make_bucket() {
    echo s3.bucket.create -name timl | weed shell -master=127.0.0.1:9333
    echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -q timl
}

write_env() {
    [ -f secrets ] || "$infra/secrets.sh" >secrets
    . ./secrets
    cat >env <<END
export AWS_ACCESS_KEY_ID=$AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY=$AWS_SECRET_ACCESS_KEY
export AWS_ENDPOINT_URL=http://$host:8333 AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export MLFLOW_TRACKING_URI=http://$host:5000 MLFLOW_DISABLE_TELEMETRY=true
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$RAY_AUTH_TOKEN RAY_API_SERVER_ADDRESS=http://$host:8265
export RAY_USAGE_STATS_ENABLED=0 TIML_HEAD=$host:6379
END
}

# PostgreSQL refuses to run as root. This runs it as nobody, in a folder that it need not be able to find from /.
as_postgres() {
    if [ "$(id -u)" = 0 ]; then
        echo setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search
    fi
}

start_s3() {
    mkdir -p s3
    # Only the S3 gateway is offered on HOST. SeaweedFS's other servers have no authentication.
    start s3 weed server -dir=s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024 \
        -volume.max=0 -volume.preStopSeconds=0 -volume.port=8380 -master.electionTimeout=1s \
        -filer.localSocket="$dir/s3/filer.sock" -s3 -s3.ip.bind="$host" -s3.localSocket="$dir/s3/s3.sock" -s3.port.iceberg=0
}

start_mlflow() {
    mkdir -p postgres
    [ "$(id -u)" != 0 ] || chown nobody postgres
    if [ ! -f postgres/PG_VERSION ]; then
        echo "$POSTGRES_PASSWORD" >postgres-password
        $(as_postgres) initdb -D postgres -U mlflow -A scram-sha-256 --pwfile=postgres-password -E UTF8 --no-locale >logs/initdb.log
        rm postgres-password
    fi
    start postgres $(as_postgres) postgres -D postgres -h 127.0.0.1 -p 5433 -k ''
    await PostgreSQL pg_isready -h 127.0.0.1 -p 5433
    PGPASSWORD=$POSTGRES_PASSWORD MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false start mlflow mlflow server \
        --host "$host" --port 5000 --workers 1 --allowed-hosts "$host:5000,localhost:5000" \
        --backend-store-uri postgresql+psycopg://mlflow@127.0.0.1:5433/postgres --artifacts-destination s3://timl/mlflow
}

start_ray() {
    local command=(ray start --block --node-ip-address="$host" --num-cpus="$cpus" --object-store-memory=1000000000 "${@:2}")
    local is_networked=1
    if [ "$host" = 127.0.0.1 ]; then
        is_networked=0
        [ "$1" = head ] || command=(python "$infra/loopback_node.py" "$TIML_HEAD" "$cpus")
    fi
    echo '{}' >home/ray_bootstrap_config.yaml # without it, Ray asks cloud metadata addresses where it runs
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=$is_networked HOME=$dir/home start "ray-$1" "${command[@]}"
}

need() {
    for program in "$@"; do
        command -v "$program" >/dev/null || fail "$program is not on the PATH. See docs/cluster.md."
    done
}

case $role in all | head | node | s3) ;; *) fail "The role must be all, head, node or s3." ;; esac
if [ "$role" != node ]; then
    need weed
    write_env && . ./env
    start_s3
    if [ "$role" != s3 ]; then
        need ray postgres mlflow
        start_mlflow
        start_ray head --head --port=6379 --dashboard-host="$host" --disable-usage-stats
        await MLflow listens "$host" 5000
        await Ray grep -q "Ray runtime started" logs/ray-head.log
    fi
    await S3 listens "$host" 8333
    await "The bucket" make_bucket
fi
if [ "$role" = all ] || [ "$role" = node ]; then
    need ray
    [ -f env ] || fail "Copy the head's env file into $dir first."
    . ./env
    start_ray node --address="$TIML_HEAD"
    await "The Ray node" grep -q "Ray runtime started" logs/ray-node.log
fi
echo "The stack is up. To use it: . $dir/env"
wait -n "${pids[@]}" || true
fail "A service ended. See $dir/logs."
