# Table 3 of "Iterative Crowd Counting": the weight of the high-resolution loss.
lambda_l: 1.0e-2
lambda_h: [1.0e-4, 1.0e-2, 1, 1.0e+2, 1.0e+4]
