name: sines_nggp
model:
  class_path: fsreg.models.deep_kernel.NGGP
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths:
        - 4
        features: 2
        activation: silu
    warp:
      class_path: fsreg.nn.warps.spline.SplineWarp
      init_args:
        bins: 3
        width: 3
    gp_lr: 0.02
data:
  class: Sines
  _log_hyperparams: false
  prepare_data_per_node: true
  allow_zero_length_dataloader_with_multiple_devices: false
  tasks_per_step: 16
  support: 5
  query: 5
  validation_tasks: 2
  test_tasks: 2
  seed: 0
  test_support: 5
  test_query: 200
  augmentation: null
seed_everything: 0
restarts: 1
patience: null
trainer:
  max_steps: 20
  logger: false
  enable_progress_bar: false
