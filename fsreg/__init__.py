"""Few-shot regression with calibrated uncertainty."""
