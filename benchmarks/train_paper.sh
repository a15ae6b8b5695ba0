#!/bin/bash
# Trains two stages of `paper` on a part of ShanghaiTech, and scores each on the test split. It wants a GPU.
# benchmarks/train_paper.sh ../shared/data/crowd/ShanghaiTech/part_A_final RUN
set -euo pipefail
data=$1 run=$2
python -m cli train --data "$data" --out "$run" --model paper --stages 2 --minutes 4 \
    --batch 8 --crop 256 --learning-rate 3e-4 --set scale_min=0.8 --set scale_max=1.25 --set colour_jitter=0.15 \
    --set validation=15 --set validations=2 --set calibrate=false
for stage in 1 2; do
    python -m cli eval --data "$data" --model "$run/stage-$stage"
done
