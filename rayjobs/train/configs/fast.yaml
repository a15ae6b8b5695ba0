# The shipped `fast`, which takes ten minutes on an H100. benchmarks/train_shipped.sh names the data and the teacher.
model: fast
steps: 19587
batch: 32
crop: 384
learning_rate: 2.0e-3
trunk_rate: 1 # This trunk's weights are unusually large, so a low rate would hardly move them.
clip_norm: 0 # Clipping weakens the crowded batches, which makes a network undercount.
scale_min: 0.55
scale_max: 1.5
far_share: 0.15
head_share: 0.3
size_weight: 0.03
crowd_bias: 0.1
block_fade: 0.9
validations: 1
