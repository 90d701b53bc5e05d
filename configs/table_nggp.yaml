extends: table_dkt
model:
  class_path: fsreg.NGGP
