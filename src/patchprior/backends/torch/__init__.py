"""PyTorch devices, the U-Net and its export to ONNX."""
