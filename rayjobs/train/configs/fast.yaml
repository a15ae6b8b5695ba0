# The longer of the two runs behind the shipped `fast`. benchmarks/train_shipped.sh names the data and the start.
model: fast
steps: 11626
batch: 4
crop: 320
learning_rate: 3.5e-4
trunk_rate: 0.4
scale_min: 0.75
scale_max: 1.7
far_share: 0.18
size_weight: 0.03
block_fade: 0.9
crowd_bias: 0.1
validations: 1
start_competes: false
