#!/bin/bash
# Trains `paper` on one core on a part of ShanghaiTech, up to a given stage, and scores it on the test split.
# benchmarks/train_paper.sh ../shared/data/crowd/ShanghaiTech/part_A_final RUN STAGE STEPS
set -euo pipefail
data=$1 run=$2 stage=$3 steps=$4
time python -m cli train --data "$data" --out "$run" --model paper --stages "$stage" --steps "$steps" \
    --batch 3 --crop 192 --set scale_min=0.8 --set scale_max=1.25 --set colour_jitter=0.15 \
    --set validation=10 --set validations=2 --set threads=1 --set checkpoint_seconds=180
time python -m cli eval --data "$data" --model "$run"
