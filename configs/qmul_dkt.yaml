extends: data/qmul_augmented
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.ConvNet
      init_args:
        channels: [16, 32, 64]
        depth: 2
    objective: predictive
    mean: linear
    noise: learned
    lr: 0.002
    gp_lr: 0.01
    weight_decay: 0.05
trainer:
  max_steps: 4000
  gradient_clip_val: 1.0
