"""One module per op: its schema, fake kernel, gradient, function and `nn.Module`."""
