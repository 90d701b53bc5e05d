# Your own table. Name it with --data.path, --data.target and --data.task_column.
extends: data/table
model:
  class_path: fsreg.TDGP
  init_args:
    robust: true
trainer:
  max_steps: 1000
patience: 3
