extends: baselines/feature_transfer_1
model:
  init_args:
    inner_steps: 100
