"""Lightning callbacks: checkpoints, signals, timing, the progress bar and figures."""
