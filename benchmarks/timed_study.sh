#!/bin/bash
# Four trials in eight minutes, on 50 labelled frames of a new camera.
# benchmarks/timed_study.sh ../shared/data/pedestrians/PETS09-S2L1 OUT
set -euo pipefail
python "$(dirname "$0")/camera_frames.py" "$1" "$2/frames"
time python -m cli tune --data "$2/frames" --out "$2/study" --init fast --trials 4 --minutes 8
cat "$2/study/trials.csv"
