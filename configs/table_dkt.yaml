# Your own table. Name it with --data.path, --data.target and --data.task_column.
extends: data/table
for_angles: table_circular
model:
  class_path: fsreg.DKT
  init_args:
    backbone: fsreg.nn.tabular.TabularNet
    kernel: fsreg.nn.tabular.RandomEffects
    mean: linear
    modulation: true
    objective: predictive
    robust: true
    members: 5
    recalibrate: true
    optimizer: muon
    schedule: linear
    lr: 0.02
    gp_lr: 0.085
trainer:
  max_steps: 256
  val_check_interval: 64
  gradient_clip_val: 1.0
