#!/bin/bash
# Trains `best`, and from it the shipped `fast`, into OUT/fast/model.safetensors. It wants a GPU.
# benchmarks/train_shipped.sh ../shared/data OUT
set -euo pipefail
parts=$1/crowd/ShanghaiTech out=$2
python "$(dirname "$0")/shipped_data.py" "$1" "$out/images"
train() {
    python -m cli train --data "$parts/part_A_final" --data "$parts/part_B_final" --data "$out/images" "$@"
}
train --config best --out "$out/best" --set calibrate=false
train --config fast --out "$out/fast" --teacher "$out/best"
