#!/bin/bash
# The paper's Table 3 at a short budget: `fast` from its ImageNet trunk, scored once, at the end, on 30 held-out images.
# benchmarks/lambda_sweep.sh ../shared/data/crowd/ShanghaiTech/part_A_final OUT
set -euo pipefail
python -m cli tune --data "$1" --out "$2" --space table3 --lambda-l 0.01 --lambda-h 100 \
    --steps 450 --batch 4 --crop 128 --set validations=1 --set calibrate=false
cat "$2/trials.csv"
