# 1,000 random nodes of the Andes, in five folds. --data.path and --data.box choose other terrain.
data:
  class_path: fsreg.datamodules.GEBCO
