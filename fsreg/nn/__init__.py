"""The maths of each method, as plain `torch.nn` modules that know nothing of Lightning."""
