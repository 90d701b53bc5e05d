extends: data/qmul_augmented
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.backbones.ConvNet
    objective: predictive
    mean: linear
    noise: learned
    lr: 0.003
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 6000
  gradient_clip_val: 1.0
