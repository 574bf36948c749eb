"""A program that knows nothing of rcnn_ops: a training step and a prediction of each model."""

import sys

from benchmarks import openmmlab_models

for name in sys.argv[1:]:
    size = (224, 256) if name == "DINO" else (128, 160)  # it picks 900 of the pixels of its maps
    model, batch = openmmlab_models.build(name, *size)
    assert openmmlab_models.training_step(model, batch).isfinite()
    gradients = [one.grad for one in model.backbone.parameters() if one.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients)
    print(f"{name}: {len(openmmlab_models.predict(model, batch).bboxes)} boxes")
