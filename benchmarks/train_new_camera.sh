#!/bin/bash
# Fine-tunes on 50 frames from the first 70% of a scene, and scores the last 30% before and after.
# benchmarks/train_new_camera.sh ../shared/data/pedestrians/PETS09-S2L1 OUT
set -euo pipefail
scene=$1 out=$2
python "$(dirname "$0")/camera_frames.py" "$scene" "$out/early"
python "$(dirname "$0")/camera_frames.py" "$scene" "$out/later" --later
time python -m cli train --data "$out/early" --out "$out/run" --init fast --minutes 5
python -m cli eval --data "$out/later" --model fast
python -m cli eval --data "$out/later" --model "$out/run"
