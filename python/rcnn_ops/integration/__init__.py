"""Our ops in torchvision, mmcv, detectron2 and ONNX. Those packages are imported on use."""
