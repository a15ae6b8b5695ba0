learning_rate: {min: 1.0e-5, max: 1.0e-2, log: true}
lambda_l: {min: 0.01, max: 10, log: true}
crop: [96, 128, 160]
