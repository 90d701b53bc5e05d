# Your own table. Name it with --data.path, --data.target and --data.task_column.
data:
  class_path: fsreg.datamodules.Table
patience: 3
