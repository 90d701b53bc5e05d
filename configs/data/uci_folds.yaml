# One whole table, in five folds. Choose it with --data.table: housing, concrete, energy or wine.
data:
  class_path: fsreg.datamodules.UCI
  init_args:
    table: concrete
