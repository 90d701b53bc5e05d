"""Thin and Deep GPs (de Souza et al., 2023): the locally linear deformation, and what can be read from it."""
