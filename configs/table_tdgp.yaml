# Your own table. Name it with --data.path, --data.target and --data.task_column.
extends: data/table
model:
  class_path: fsreg.TDGP
  init_args:
    robust: true
    drift: 5  # past the range its mean falls back to zero, where that of table_nggp goes on
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
patience: 3
