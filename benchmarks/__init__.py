"""Times rcnn_ops beside its peers. Run `python -m benchmarks --help`."""
