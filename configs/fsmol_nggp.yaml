# The model of molecules_nggp, so that a run on your own assays can start from this one.
extends: table_nggp
data:
  class_path: fsreg.datamodules.FSMol
  init_args:
    tasks_per_step: 8
    support: 64
    query: 32
    min_support: 0
    validation_tasks: 230
    test_tasks: 555
model:
  init_args:
    optimizer: adam
    schedule: cosine
    lr: 0.005
    gp_lr: 0.07
    warp_lr: 0.07
trainer:
  max_steps: 600
