"""Switching torchvision code over, and ONNX export. Their packages are imported on use."""
