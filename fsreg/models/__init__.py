"""The LightningModules: thin, over one base that owns the steps, the optimiser and the metrics."""
