data:
  class_path: fsreg.datamodules.Sines
