data:
  class_path: fsreg.datamodules.Nasdaq
