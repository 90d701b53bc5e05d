# Your own table. Name it with --data.path, --data.target and --data.task_column.
extends: data/table
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths: [64, 64]
        features: 8
        activation: silu
    input_kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        ard: true
        variance: 0.3
    objective: predictive
    mean: linear
    noise: learned
    recalibrate: true
    weight_decay: 2.0
    gp_lr: 0.01
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
patience: 3
