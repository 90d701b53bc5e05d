data:
  class_path: fsreg.datamodules.QMUL
