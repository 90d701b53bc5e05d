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
  enable_progress_bar: false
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
      class_path: torch.nn.Identity
    kernel:
      class_path: fsreg.nn.kernels.Sum
      init_args:
        terms:
        - class_path: fsreg.nn.kernels.Matern
          init_args:
            nu: 0.5
            ard: false
            lengthscale: 1.0
            variance: 1.0
        - class_path: fsreg.nn.kernels.RBF
          init_args:
            ard: false
            lengthscale: 1.0
            variance: 1.0
    warp:
      class_path: fsreg.nn.warps.SplineWarp
      init_args:
        bins: 3
        layers: 1
        conditional: false
        width: 64
        bound: 5.0
    mean: constant
    noise: constant
    objective: predictive
    support_scaling: relative
    summary_features: 1
    neighbor_features: 0
    recalibrate: false
    lr: 0.003
    gp_lr: 0.03
    schedule: cosine
    weight_decay: 0.0
data:
  class_path: fsreg.datamodules.Sines
  init_args:
    test_support: 5
    test_query: 200
    tasks_per_step: 64
    support: 5
    query: 5
    validation_tasks: 2
    test_tasks: 2
    seed: 0
restarts: 1
wandb:
  log_model: false
name: nasdaq_nggp
