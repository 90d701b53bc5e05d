extends: pose_dkt
model:
  class_path: fsreg.CircularDKT
