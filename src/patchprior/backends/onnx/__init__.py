"""Network inference with ONNX Runtime."""
