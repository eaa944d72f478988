#!/usr/bin/env bash
# Parity tests, benchmarks, then the node over DDS, on this machine's CUDA device. Run `make setup`
# first. Where mamba-ssm is installed, its back end is tested and timed too.
#
#     scripts/gpu_check.sh [FOLDER]     # the figures go to FOLDER, by default runs/gpu
#     DEVICE=cpu scripts/gpu_check.sh   # a rehearsal, in which the parity tests skip
set -eo pipefail
out=$(realpath -m "${1:-runs/gpu}")
device=${DEVICE:-cuda}
cd "$(dirname "$0")/.."
mkdir -p "$out"
source .venv/bin/activate
source install/setup.bash
export AMENT_PREFIX_PATH="$AMENT_PREFIX_PATH:$VIRTUAL_ENV"

bench() { srmamba bench --device "$device" --json "$out/$1.json" "${@:2}"; }
node() {
  install/srmamba_ros/lib/srmamba_ros/replay --start-node --loop --sweeps 200 \
    --json "$out/$1.json" --param "device=$device" "${@:2}"
}

# What runs by default comes first, as compiling takes most of the time.
bench memory --scan
bench no-memory --memory-sweeps 0
node node-memory
node node-no-memory --param memory_sweeps=0
bench srmamba-t --preset srmamba-t --columns 1024
pytest -q -m cuda test/core test/training
bench memory-compiled --compile
bench no-memory-compiled --memory-sweeps 0 --compile
