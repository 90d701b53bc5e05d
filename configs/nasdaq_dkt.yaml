extends: data/nasdaq
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Sum
      init_args:
        terms:
          - class_path: fsreg.nn.kernels.Matern
            init_args:
              nu: 0.5
          - class_path: fsreg.nn.kernels.RBF
    support_scaling: relative
    objective: predictive
    gp_lr: 0.03
data:
  init_args:
    tasks_per_step: 64
    validation_tasks: 2000
    test_tasks: 2000
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
