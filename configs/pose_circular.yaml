extends: data/pose_augmented
model:
  class_path: fsreg.CircularDKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    optimizer: muon
    schedule: linear
    lr: 0.006
    gp_lr: 0.02
    weight_decay: 0.02
trainer:
  max_steps: 2800
  gradient_clip_val: 1.0
