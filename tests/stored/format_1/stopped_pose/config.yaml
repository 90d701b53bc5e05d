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
  val_check_interval: 10
  num_sanity_val_steps: 0
  log_every_n_steps: 50
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
model:
  class_path: fsreg.DKT
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MLP
      init_args:
        widths:
        - 2
        features: 2
        activation: relu
    mean: constant
    noise: constant
    objective: marginal
    summary_features: 0
    neighbor_features: 0
    recalibrate: false
    lr: 0.003
    schedule: cosine
    weight_decay: 0.0
data:
  class_path: fsreg.datamodules.Pose
  init_args:
    path: pose
    download: false
    crop_to: 8
    validation_objects: 1
    support: 3
    query: 3
    test_tasks: 2
    tasks_per_step: 2
    validation_tasks: 2
    seed: 0
restarts: 1
wandb:
  log_model: false
name: data/pose
