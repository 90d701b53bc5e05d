data:
  class_path: fsreg.datamodules.Synthetic
