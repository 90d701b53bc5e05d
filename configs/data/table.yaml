data:
  class_path: fsreg.datamodules.Table
