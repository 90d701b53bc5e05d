"""Trained models, their checkpoints and their predictions. Nothing here imports Lightning."""
