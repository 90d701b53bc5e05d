data:
  class_path: fsreg.datamodules.BimodalSines
