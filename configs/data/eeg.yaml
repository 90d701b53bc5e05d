data:
  class_path: fsreg.datamodules.EEG
