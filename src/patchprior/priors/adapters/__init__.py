"""Adapters between priors and functions, PyTorch modules or ONNX models."""
