# A GP on the raw inputs, whose few hyperparameters all tasks share.
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.RBF
    gp_lr: 0.05
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
