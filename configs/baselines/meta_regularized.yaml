# After maml or cnp, for images: MR-MAML and MR-CNP (Yin et al., 2020).
extends: baselines/convolutional
model:
  init_args:
    backbone:
      class_path: fsreg.nn.backbones.MetaRegularized
      init_args:
        backbone: fsreg.nn.backbones.ConvNet
