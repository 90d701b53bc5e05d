extends: data/eeg
model:
  class_path: fsreg.DKT
  init_args:
    backbone: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.SpectralMixture
      init_args:
        components: 6
        max_frequency: 9  # a wave of two readings, the fastest that a window can show
    support_scaling: absolute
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
