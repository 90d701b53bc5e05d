# R2-D2 (Bertinetto et al., 2019): ridge regression on learned features, trained on the query's squared error.
extends: baselines/alpaca
model:
  init_args:
    mean: zero
    objective: squared_error
