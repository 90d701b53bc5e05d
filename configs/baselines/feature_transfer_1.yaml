model:
  class_path: fsreg.FeatureTransfer
  init_args:
    inner_lr: 0.03
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
