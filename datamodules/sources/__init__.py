"""Readers for the files of the benchmarks, as their publishers ship them."""
