"""Turns checkpoints into a model repository of checked ONNX graphs."""
