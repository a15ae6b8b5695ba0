#!/bin/bash
# Five-fold cross-validation on UCF_CC_50, each fold a short fine-tuning of the shipped `fast`; then `fast` untouched.
# benchmarks/train_five_folds.sh ../shared/data OUT
set -euo pipefail
data=$1 out=$2
time python -m cli train --protocol ucf_cc_50 --data "$data/crowd/UCF_CC_50" --out "$out" --init fast --steps 80 --batch 4 \
    --set fold_order="$data/formats/ucf_cc_50_order.txt" --set validations=2
python -m cli eval --data "$data/crowd/UCF_CC_50" --model fast
