"""`python train.py fit --config configs/pose_nggp.yaml`: the `fsreg` program, run from a checkout."""

from fsreg.cli import main

if __name__ == "__main__":
    main()
