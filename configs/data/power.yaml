data:
  class_path: fsreg.datamodules.Power
