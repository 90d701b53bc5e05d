# Random subsets of one classical table. Choose it with --data.table: abalone, ailerons or creep.
data:
  class_path: fsreg.datamodules.UCI
  init_args:
    subsets: true
    validation_fraction: 0.15
    support: 60
    query: 40
    tasks_per_step: 8
