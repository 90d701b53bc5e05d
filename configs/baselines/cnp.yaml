model:
  class_path: fsreg.CNP
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        features: 16
    width: 64
    lr: 0.01
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
