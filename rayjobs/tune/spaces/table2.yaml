# Table 2 of "Iterative Crowd Counting": the low-resolution branch at 1/8, 1/4, 1/2 and the whole of the image's size.
low_stride: [8, 4, 2, 1]
