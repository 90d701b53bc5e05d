model:
  class_path: fsreg.MAML
  init_args:
    inner_lr: 0.03
    lr: 0.01
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
