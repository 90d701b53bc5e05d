seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  logger: false
  fast_dev_run: false
  max_steps: 20
  overfit_batches: 0.0
  num_sanity_val_steps: 0
  log_every_n_steps: 50
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  class_path: fsreg.NGGP
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths:
        - 4
        features: 8
        activation: silu
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        bins: 8
        layers: 1
        conditional: true
        width: 3
        bound: 5.0
    input_kernel:
      class_path: fsreg.nn.kernels.Matern
      init_args:
        nu: 2.5
        ard: true
        lengthscale: 1.0
        variance: 0.3
    mean: linear
    noise: learned
    objective: predictive
    summary_features: 0
    neighbor_features: 0
    recalibrate: true
    lr: 0.003
    gp_lr: 0.01
    warp_lr: 0.001
    schedule: cosine
    weight_decay: 2.0
data:
  class_path: fsreg.datamodules.Table
  init_args:
    path: forecasts.csv
    target: y
    task_column: task
    time_column: day
    held_out: 0.15
    categorical: []
    ignore: []
    validation_tasks: 2
    test_tasks: 2
    seed: 0
restarts: 1
wandb:
  log_model: false
name: table_nggp
