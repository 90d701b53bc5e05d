extends: data/pose_augmented
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    objective: predictive
    neighbor_features: 16
    mean: linear
    noise: learned
    optimizer: muon
    schedule: linear
    lr: 0.006
    gp_lr: 0.02
    weight_decay: 0.02
trainer:
  max_steps: 2800
  gradient_clip_val: 1.0
