data:
  class_path: fsreg.datamodules.ImageTable
  init_args:
    tasks_per_step: 2
    support: 16
    query: 8
    validation_tasks: 50
    test_tasks: 100
