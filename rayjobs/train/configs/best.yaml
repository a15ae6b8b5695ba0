# `best`, which is also the teacher of the shipped `fast`. It takes four minutes on an H100.
model: best
steps: 5500
batch: 16
crop: 448
learning_rate: 1.0e-3
trunk_rate: 0.15
clip_norm: 0
scale_min: 0.55
scale_max: 1.8
far_share: 0.15
size_weight: 0.03
crowd_bias: 0.2
block_fade: 0.9
validations: 1
