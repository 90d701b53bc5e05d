# Each tile of the terrain is a task.
data:
  class_path: fsreg.datamodules.GEBCOTiles
  init_args:
    support: 10
    query: 30
