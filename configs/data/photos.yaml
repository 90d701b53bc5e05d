data:
  class_path: fsreg.datamodules.ImageTable
  init_args:
    image_encoder: facebook/dinov2-small
    size: 98
