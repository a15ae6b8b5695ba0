# `best`, sized for a GPU. It has not been trained to the end.
model: best
steps: 6000
batch: 16
crop: 448
learning_rate: 1.0e-3
trunk_rate: 0.15
scale_min: 0.7
scale_max: 2.5
far_share: 0.2
crowd_bias: 0.2
block_fade: 0.5
validations: 2
