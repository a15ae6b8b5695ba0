# Table 5 of "Iterative Crowd Counting": what each part of the network is worth.
one_of:
  - {branches: low}
  - {branches: high}
  - {branches: both, share_features: true, share_prediction: false}
  - {branches: both, share_features: false, share_prediction: true}
  - {branches: both, share_features: true, share_prediction: true}
