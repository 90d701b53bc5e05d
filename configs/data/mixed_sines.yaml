data:
  class_path: fsreg.datamodules.MixedSines
