extends: data/qmul_augmented
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    neighbor_features: 8
    objective: predictive
    mean: linear
    noise: learned
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 8000
  gradient_clip_val: 1.0
