# The recipe of "Iterative Crowd Counting", section 3.3. The paper names no pretraining, schedule or augmentation.
model: paper
output: relu
trunk: random

loss: squared
lambda_l: 1.0e-2
lambda_h: 1.0e+2
block_weight: 0
sigma: 5

crop: 0.3333333333333333
overhang: 0
scale_min: 1
scale_max: 1
stretch: 0
blur: 0
flip: false
colour_jitter: 0
grey: 0

batch: 1
optimiser: sgd
learning_rate: 1.0e-4
momentum: 0.9
trunk_rate: 1
weight_decay: 0
schedule: constant
warmup: 0
clip_norm: 0
average: 0
precision: fp32
