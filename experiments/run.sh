#!/usr/bin/env bash
# Imports the data and runs experiments, or what is left of them: experiments/run.sh DATA WORK NAME...
# docs/papers.md says what DATA holds.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
data=$(cd "$1" && pwd)
mkdir -p "$2"
cd "$2"
shift 2

import() {
  case $1 in
    cawa.zarr)
      timl import table "$data/cawa/cawa.csv" "$1" --id sample_id --label label_1 --series 'ndvi_doy*' \
        --group region --group year ;;
    soy.zarr)
      timl import table "$data/us_yield/soybean.csv" "$1" --target yield_bu_ac --features 'avg*' --features 'Z*' \
        --features SM_WHC --join "$data/us_yield/counties.csv" --task adm_id --group state --year year ;;
    spain.zarr)
      timl import cybench "$data/cybench_maize_es" "$1" ;;
    omniglot.zarr)
      timl import images "$data"/omniglot/images_{background,evaluation}.zip "$1" --size 28 --invert ;;
    cifar100.zarr)
      { cat "$here/cifar100-upper-levels.csv"; tail -n +2 "$data/cifar100/hierarchy.csv"; } > cifar100-hierarchy.csv
      timl import images "$data/cifar100/images.zip" "$1" --hierarchy cifar100-hierarchy.csv ;;
    *)
      echo "Import $1 into $PWD first, as the head of the experiment's file says." >&2
      exit 2 ;;
  esac
}

for name in "$@"; do
  store=$(sed -n 's/^store: //p' "$here/$name.yaml")
  [ -e "$store" ] || import "$store"
  timl experiment "$here/$name.yaml" --out "$name" --workers "${WORKERS:-0}"
done
python "$here/claims.py" . results
