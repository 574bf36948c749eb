"""Starts a run from a trained detector, for the same classes or for others."""

import dataclasses
from typing import Any

import torch

from rcnn_ops.engine import classes
from rcnn_ops.errors import InputError
from rcnn_ops.models import Detector

_AUGMENTING = "crop_jitter", "colour_jitter"  # which say nothing of the weights


def inherited_settings(source: Detector) -> dict[str, Any]:
    settings = dataclasses.asdict(source.config)
    del settings["class_names"], settings["category_ids"]
    return settings | {key: x for key, x in source.training_defaults.items() if key in _AUGMENTING}


def take_weights(model: Detector, source: Detector) -> None:
    """A class that both know keeps its rows, as does the background. The others start afresh."""
    weights, fresh = source.state_dict(), model.state_dict()
    if model.fits_linear_layers:  # they are fitted again, to the new features
        trained = tuple(name for name, p in model.named_parameters() if p.requires_grad)
        own = [name for name in fresh if not name.startswith(("network.", *trained))]
        weights |= {name: fresh[name] for name in own}
    names = model.config.class_names
    old_labels = torch.from_numpy(classes.translation(names, source.config.class_names))
    is_known = old_labels > 0
    is_known[0] = True
    for layer in model.class_layers:
        for name in (f"{layer}.weight", f"{layer}.bias"):
            rows = fresh[name].unflatten(0, (len(names) + 1, -1)).clone()
            old_rows = weights[name].unflatten(0, (len(source.config.class_names) + 1, -1))
            if old_rows.shape[1:] == rows.shape[1:]:
                rows[is_known] = old_rows[old_labels[is_known]].to(rows)
                weights[name] = rows.flatten(0, 1)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            "these options change the layers of the model to start from, so its weights do not "
            "fit; leave them out"
        ) from error
