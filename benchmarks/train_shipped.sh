#!/bin/bash
# Trains the shipped `fast` from the starter weights, into OUT/fast.safetensors.
# benchmarks/train_shipped.sh ../shared/data OUT
set -euo pipefail
parts=$1/crowd/ShanghaiTech out=$2
python "$(dirname "$0")/shipped_data.py" "$1" "$out"
train() {
    python -m cli train --config fast --data "$parts/part_A_final" --data "$parts/part_B_final" --data "$out/images" "$@"
}
train --init "$out/start.safetensors" --out "$out/long" --set calibrate=false
# Clipping and L1 both make a network undercount, so it ends without them, at the scales at which it counts.
train --init "$out/long" --out "$out/short" --steps 842 --batch 12 --learning-rate 1.5e-4 --set clip_norm=0 \
    --set block_weight=0.2 --set block_fade=1 --set scale_min=0.6 --set scale_max=1.25 --set far_share=0.12 --set blur=0.05
python "$(dirname "$0")/shipped_intervals.py" "$1" "$out/short" "$out/fast.safetensors"
