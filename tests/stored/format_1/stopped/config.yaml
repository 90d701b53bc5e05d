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
        activation: relu
    kernel:
      class_path: fsreg.nn.kernels.RBF
      init_args:
        ard: false
        lengthscale: 1.0
        variance: 1.0
    warp:
      class_path: fsreg.nn.warps.ODEWarp
      init_args:
        blocks: 2
        width: 4
        conditional: true
        tolerance: 1.0e-05
        loss_tolerance: 0.001
        max_steps: 32
        compile: false
    mean: constant
    noise: constant
    objective: marginal
    summary_features: 0
    neighbor_features: 0
    recalibrate: false
    lr: 0.001
    warp_lr: 0.001
    schedule: constant
    weight_decay: 0.0
data:
  class_path: fsreg.datamodules.Sines
  init_args:
    test_support: 5
    test_query: 200
    tasks_per_step: 1
    support: 5
    query: 5
    validation_tasks: 2
    test_tasks: 2
    seed: 0
restarts: 1
wandb:
  log_model: false
name: paper/sines_nggp
