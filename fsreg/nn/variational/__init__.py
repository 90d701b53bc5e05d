"""Sparse variational GPs on a latent space: what TDGP shares with its baselines."""
