extends: data/uci
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths: [64, 64]
        features: 8
        activation: silu
    objective: predictive
    mean: linear
    noise: learned
    weight_decay: 0.1
    gp_lr: 0.02
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
