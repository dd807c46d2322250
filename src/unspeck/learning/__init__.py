"""Networks, objectives and the training loop, in PyTorch."""
