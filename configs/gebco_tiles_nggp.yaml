extends: gebco_tiles_dkt
model:
  class_path: fsreg.NGGP
