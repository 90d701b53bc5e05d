"""The LightningModules. One base adds training to the methods of `fsreg.inference.methods`."""
