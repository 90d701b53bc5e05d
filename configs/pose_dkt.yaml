extends: data/pose_augmented
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    objective: predictive
    neighbor_features: 16
    mean: linear
    noise: learned
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 4000
  gradient_clip_val: 1.0
