# wandb sweep examples/sweep.yaml, then the `wandb agent` command that it prints.
program: train.py
method: bayes
metric:
  name: val/loss
  goal: minimize
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.03
  model.gp_lr:
    distribution: log_uniform_values
    min: 0.003
    max: 0.1
  data.tasks_per_step:
    values: [16, 32, 64]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - fit
  - --config=configs/mixed_sines_nggp.yaml
  - ${args}
