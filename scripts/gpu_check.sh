#!/usr/bin/env bash
# Parity tests, benchmarks, then the node over DDS, on this machine's CUDA device. Run `make setup`
# first. Where mamba-ssm is installed, its back end is tested and timed too. Every step runs, and
# the exit code is 1 if any failed.
#
#     scripts/gpu_check.sh [FOLDER]     # the figures go to FOLDER, by default runs/gpu
#     DEVICE=cpu scripts/gpu_check.sh   # a rehearsal, in which the parity tests skip
out=$(realpath -m "${1:-runs/gpu}")
device=${DEVICE:-cuda}
cd "$(dirname "$0")/.." && mkdir -p "$out" || exit 1
source .venv/bin/activate && source install/setup.bash || exit 1
export AMENT_PREFIX_PATH="$AMENT_PREFIX_PATH:$VIRTUAL_ENV"

failed=()
step() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}
# A run that has stepped down would give the figures of another path.
bench() {
  step "$1" srmamba bench --device "$device" --json "$out/$1.json" "${@:3}"
  [[ $device == cpu || -z $2 ]] || step "$1 ran as $2" grep -q "\"path\": \"$2\"" "$out/$1.json"
}
node() {
  step "$1" install/srmamba_ros/lib/srmamba_ros/replay --start-node --loop --sweeps 200 \
    --json "$out/$1.json" --param "device=$device" "${@:2}"
}

step parity pytest -q -m cuda test/core test/training
bench memory "cuda graph" --scan
bench no-memory "cuda graph" --memory-sweeps 0
node node-memory
node node-no-memory --param memory_sweeps=0
bench srmamba-t "" --preset srmamba-t --columns 1024
bench memory-compiled "cuda compile" --compile
bench no-memory-compiled "cuda compile" --memory-sweeps 0 --compile

if ((${#failed[@]})); then
  printf 'Failed: %s\n' "${failed[@]}"
  exit 1
fi
echo "Every step passed. The figures are in $out."
