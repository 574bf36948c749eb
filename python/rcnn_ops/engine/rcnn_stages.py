"""R-CNN's stages after fine-tuning (Girshick et al. 2014, section 2.3 and appendices B and C).

Features are written to disk, an image at a time, and each later stage streams them. A finished
stage leaves its result there too, so that a stopped run does not repeat it.
"""

import contextlib
import itertools
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors
import torch
from torch import Tensor
from tqdm import tqdm

from rcnn_ops.data import Dataset, LabelledImage
from rcnn_ops.data.examples import load_example
from rcnn_ops.engine import checkpoint, storage
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from rcnn_ops.files import Dispensable
from rcnn_ops.models import RCNN, tiling
from rcnn_ops.models.targets import lies_in
from rcnn_ops.ops.box_iou import box_iou
from rcnn_ops.ops.decode_boxes import encode_boxes
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS

Rows = dict[str, Tensor]

_MEAN_NORM = 20
_NEW_NEGATIVES_PER_FIT = 2000
_MOST_VALUES = 50_000_000
"""In the positives, the negatives or the regression rows of all classes: it bounds memory."""


def _features(model: RCNN, pixels: Tensor, boxes: Tensor, layers: set[str]) -> Rows:
    """Of each box, in the view of the image that owns it."""
    views, chunks = tiling.views_of(pixels, model.config), []
    for view, own in enumerate(views.boxes_by_view(boxes)):
        batch = model.eval().prepare([views.crop(view, pixels)], [own])
        assert batch.proposals is not None
        for chunk in model.features(batch, 0, batch.proposals[0]):
            chunks.append({name: chunk[name].cpu().bfloat16() for name in layers})
    places = views.owners(boxes).argsort(stable=True).argsort()
    return {name: torch.cat([chunk[name] for chunk in chunks])[places] for name in layers}


@torch.no_grad()
def _describe(model: RCNN, image: LabelledImage, layers: Sequence[str]) -> Rows:
    """One row per object, then per proposal. The "close/" rows train the regressors."""
    pixels, target, proposals = load_example(image, model.search_boxes, model.config.tile_size)
    ignored = target["iscrowd"]
    truths, labels = target["boxes"][~ignored], target["labels"][~ignored]
    boxes = torch.cat([truths, proposals[~lies_in(proposals, target["boxes"][ignored])]])
    # With a spare column, an image without objects has a maximum too.
    overlaps = torch.constant_pad_nd(box_iou(boxes, truths), (0, 1))
    best, nearest = overlaps.max(1)
    close = best >= 0.6

    features = _features(model, pixels, boxes, {*layers, "pool5"})
    return {name: features[name] for name in layers} | {
        "labels": labels,
        "overlaps": overlaps[:, :-1],
        "close/pool5": features["pool5"][close],
        "close/labels": labels[nearest[close]],
        "close/deltas": encode_boxes(truths[nearest[close]], boxes[close], HEAD_WEIGHTS),
    }


def estimate_seconds(model: RCNN, dataset: Dataset) -> float:
    """For `fit`: the features, timed on a few images, and a third more for the rest."""
    few = dataset.images[:: max(len(dataset.images) // 3, 1)]
    _describe(model, few[0], [])
    started = time.monotonic()
    for image in few:
        _describe(model, image, [])
    return (time.monotonic() - started) / len(few) * len(dataset.images) * 4 / 3


class FeatureCache:
    """What is damaged or could not be written is worked out again when it is needed."""

    def __init__(self, model: RCNN, dataset: Dataset, folder: Path, layers: Sequence[str]) -> None:
        self.model, self.images, self.layers = model, dataset.images, layers
        self.paths = [folder / f"{index}.safetensors" for index in range(len(self.images))]
        self.writing = Dispensable("a cache of features, which is slower")
        for index in tqdm(range(len(self.paths)), "Features", leave=False, disable=None):
            self._read(index, ["labels"])

    def _read(self, index: int, names: Sequence[str]) -> list[Tensor]:
        with (
            contextlib.suppress(OSError, safetensors.SafetensorError),
            safetensors.safe_open(self.paths[index], "pt") as file,
        ):
            return [file.get_tensor(name) for name in names]
        rows = _describe(self.model, self.images[index], self.layers)
        with self.writing:
            storage.write_tensors(self.paths[index], rows)
        return [rows[name] for name in names]

    def stream(self, *names: str) -> Iterator[list[Tensor]]:
        """Those tensors of each image, in a shuffled order: datasets are often sorted by class."""
        for index in np.random.default_rng(0).permutation(len(self.paths)).tolist():
            yield [x.float() if x.is_floating_point() else x for x in self._read(index, names)]

    def scale_of(self, name: str) -> float:
        """What gives the rows the mean norm at which the paper's constants hold."""
        some = itertools.islice((rows for (rows,) in self.stream(name) if len(rows)), 200)
        norms = torch.cat([torch.zeros(0), *(rows.norm(dim=1) for rows in some)])
        return _MEAN_NORM / float(norms.mean().nan_to_num().clamp(min=1e-6))


class _Miner:
    """One class's SVM, refitted as the negatives that it gets wrong come in."""

    def __init__(self, positives: Tensor, most_negatives: int) -> None:
        self.positives, self.most_negatives = positives, most_negatives
        self.negatives: list[Tensor] = []
        self.unseen = 0
        self.weight, self.bias = torch.zeros(positives.shape[1]), 0.0

    def offer(self, negatives: Tensor) -> None:
        hard = negatives[negatives @ self.weight + self.bias > -1.0001]
        self.negatives.append(hard)
        self.unseen += len(hard)
        if self.unseen > min(_NEW_NEGATIVES_PER_FIT, self.most_negatives):
            self.fit()

    def fit(self) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        if not self.unseen:
            return
        negatives = torch.cat(self.negatives)
        svm = LinearSVC(
            loss="hinge",
            dual=True,
            C=1e-3,
            class_weight={1: 2},
            intercept_scaling=10,
            tol=1e-2,
            random_state=0,
        )
        with warnings.catch_warnings():
            # The next fit goes on from more data.
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(
                torch.cat([self.positives, negatives]).numpy(),
                [1] * len(self.positives) + [-1] * len(negatives),
            )
        self.weight, self.bias = torch.from_numpy(svm.coef_[0]).float(), float(svm.intercept_[0])
        margins, order = (negatives @ self.weight + self.bias).sort(descending=True)
        self.negatives, self.unseen = [negatives[order[margins > -1.2][: self.most_negatives]]], 0


def _gather_by_class(rows: Iterator[tuple[Tensor, Tensor]], most: int) -> dict[int, Tensor]:
    found: dict[int, list[Tensor]] = {}
    for labels, values in rows:
        for label, row in zip(labels.tolist(), values, strict=True):
            if len(found.setdefault(label, [])) < most:
                found[label].append(row.clone())
    return {label: torch.stack(own) for label, own in found.items()}


def _rows_per_class(classes: int, width: int) -> int:
    return max(_MOST_VALUES // (classes * width), 500)


def fit_svms(cache: FeatureCache, layer: str, overlap: float, classes: int, width: int) -> Rows:
    """Positives are a class's objects alone. Negatives overlap them less than `overlap`."""
    scale, most = cache.scale_of(layer), _rows_per_class(classes, width)
    objects = (
        (labels, scale * rows[: len(labels)]) for labels, rows in cache.stream("labels", layer)
    )
    miners = {label: _Miner(rows, most) for label, rows in _gather_by_class(objects, most).items()}
    images = cache.stream("labels", "overlaps", layer)
    for labels, overlaps, rows in tqdm(
        images, "Hard negatives", len(cache.paths), leave=False, disable=None
    ):
        for label, miner in miners.items():
            miner.offer(scale * rows[(overlaps[:, labels == label] < overlap).all(1)])
    weight, bias = torch.zeros(classes + 1, width), torch.full((classes + 1,), -10.0)
    for label, miner in miners.items():
        miner.fit()
        weight[label], bias[label] = scale * miner.weight, miner.bias
    return {"weight": weight, "bias": bias}


def fit_regressors(cache: FeatureCache, classes: int, width: int) -> Rows:
    from sklearn.linear_model import Ridge

    scale = cache.scale_of("close/pool5")
    stream = cache.stream("close/labels", "close/deltas", "close/pool5")
    rows = ((labels, torch.cat([deltas, scale * pool5], 1)) for labels, deltas, pool5 in stream)
    weight, bias = torch.zeros(classes + 1, 4, width), torch.zeros(classes + 1, 4)
    for label, own in _gather_by_class(rows, _rows_per_class(classes, width)).items():
        ridge = Ridge(alpha=1000).fit(own[:, 4:].numpy(), own[:, :4].numpy())
        weight[label] = scale * torch.tensor(ridge.coef_)
        bias[label] = torch.tensor(ridge.intercept_)
    return {"weight": weight.flatten(0, 1), "bias": bias.flatten()}


def fit(model: RCNN, dataset: Dataset, run: RunFolder) -> None:
    """Fits the SVMs and the regressors, and saves the whole model."""
    config, folder = model.config, run.features
    classes = len(config.class_names)
    cache = FeatureCache(model, dataset, folder, [config.feature_layer])
    stages: dict[str, Callable[[int], Rows]] = {
        "svms": lambda width: fit_svms(
            cache, config.feature_layer, config.svm_overlap, classes, width
        ),
        "regressors": lambda width: fit_regressors(cache, classes, width),
    }
    for name, stage in stages.items():
        layer, result = getattr(model, name), folder / f"{name}.safetensors"
        try:
            weights = storage.read_tensors(result)
        except (OSError, InputError):
            weights = stage(layer.in_features)
            with cache.writing:
                storage.write_tensors(result, weights)
        layer.load_state_dict(weights)
    model.has_svms.fill_(True)
    try:
        checkpoint.save(model, run.path)
    except OSError:  # the cache may have taken the room that the model needs
        shutil.rmtree(folder, ignore_errors=True)
        checkpoint.save(model, run.path)
    shutil.rmtree(folder, ignore_errors=True)
