# Your own table, whose target is an angle. table_nggp and table_dkt give way to it when --data.period is set.
extends: data/table
model:
  class_path: fsreg.CircularDKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        ard: true
    mean: kernel
    noise: learned
    centred: true
    bins: 360
    lr: 0.01
    gp_lr: 0.03
trainer:
  max_steps: 600
  gradient_clip_val: 1.0
