extends: data/pose_augmented
model:
  class_path: fsreg.CircularDKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 4000
  gradient_clip_val: 1.0
