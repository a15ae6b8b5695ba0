# The shipped `fast`. benchmarks/train_shipped.sh names the data and the teacher.
model: fast
steps: 6000
batch: 24
crop: 448
learning_rate: 2.0e-3
trunk_rate: 0.5
scale_min: 0.7
scale_max: 2.2
far_share: 0.2
crowd_bias: 0.2
block_fade: 0.5
validations: 2
