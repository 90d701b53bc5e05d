data:
  class_path: fsreg.datamodules.Pose
