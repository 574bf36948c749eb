"""All that defines a detector but its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rcnn_ops.choices import FEATURE_LAYERS
from rcnn_ops.errors import InputError
from rcnn_ops.ops.warp_regions import WARPS


@dataclass
class DetectorConfig:
    """The defaults suit a small set of photos on a CPU. A checkpoint stores every field."""

    class_names: Sequence[str]
    """Label `i + 1` is `class_names[i]`; label 0 is the background."""
    category_ids: Sequence[int] = ()
    """The classes' ids in COCO-format results, if they are not the labels."""
    backbone: str = "resnet18.tv_in1k"
    """A timm model."""
    frozen_norm: bool = True
    """Fold batch norm into the convolutions. Training from scratch needs it live."""

    min_size: int = 320
    max_size: int = 544
    """Images are resized to the first on their shorter side, or to this on their longer."""
    antialias: bool = True
    scale_jitter: float = 0.2
    """In training, the size varies by this share each way."""
    tile_size: int = 0
    """If not 0, a larger image is cut into overlapping tiles of this side, before any resizing."""

    strides: Sequence[int] = (8, 16, 32)
    """The backbone's maps. Several make a pyramid, with RoIAlign; one is used with RoIPool."""
    channels: int = 96
    """Of the pyramid and the proposal network."""
    head_width: int = 512
    aligned: bool = True

    anchor_sizes: Sequence[Sequence[float]] = ()
    """Per map; a pyramid has one more, subsampled map. By default they follow the strides."""
    true_anchor_stride: bool = True
    """If not, it is `image size // grid size`, as torchvision's weights need."""
    train_proposals: Sequence[int] = (1000, 500)
    test_proposals: Sequence[int] = (1000, 300)
    """How many before NMS, on each map, and how many after it."""
    search_boxes: int = 2000
    """How many selective-search proposals R-CNN and Fast R-CNN take."""

    rois_per_image: int = 128
    background_iou: float = 0.0
    """In training, a background RoI overlaps an object at least this much."""
    score_threshold: float = 0.01
    nms_threshold: float = 0.5
    max_detections: int = 100

    crop_size: int = 64
    """This and the rest are R-CNN's alone."""
    warp: str = "anisotropic"
    feature_layer: str = "fc7"
    svm_overlap: float = 0.3
    """An SVM's negatives overlap its objects less than this."""
    true_feature_axes: bool = True
    """If not, a channels-last backbone's maps are read as channels-first, as some weights need."""

    def __post_init__(self) -> None:
        if isinstance(self.class_names, str) or not self.class_names:
            raise InputError(f"class_names is {self.class_names!r}, expected a list of names")
        for name in ("min_size", "max_size", "crop_size"):
            if not 16 <= getattr(self, name) <= 16384:
                raise InputError(f"{name} is {getattr(self, name)}, expected from 16 to 16384")
        if self.feature_layer not in FEATURE_LAYERS:
            raise InputError(
                f"feature_layer is {self.feature_layer!r}, expected one of {FEATURE_LAYERS}"
            )
        if self.warp not in WARPS:
            raise InputError(f"warp is {self.warp!r}, expected one of {WARPS}")
        if self.search_boxes < 1:
            raise InputError(f"search_boxes is {self.search_boxes}, expected at least 1")
        if self.tile_size and self.tile_size < 32:
            raise InputError(f"tile_size is {self.tile_size}, expected 0, or at least 32")
        if not 0 < self.svm_overlap <= 1:
            raise InputError(f"svm_overlap is {self.svm_overlap}, expected above 0 and at most 1")
        if not self.strides or list(self.strides) != [
            self.strides[0] << i for i in range(len(self.strides))
        ]:
            raise InputError(f"strides is {self.strides}, expected each to be twice the last")
        self.category_ids = self.category_ids or list(range(1, len(self.class_names) + 1))
        if not self.anchor_sizes:
            pyramid = [[3 * stride, 4.25 * stride] for stride in self.anchor_strides]
            self.anchor_sizes = (
                pyramid if self.has_pyramid else [[self.strides[0] * k for k in (8, 16, 32)]]
            )

    @property
    def has_pyramid(self) -> bool:
        return len(self.strides) > 1

    @property
    def anchor_strides(self) -> list[int]:
        return [*self.strides, 2 * self.strides[-1]] if self.has_pyramid else [*self.strides]

    def limits_for(self, max_detections: int) -> dict[str, Any]:
        """The settings that let an image have this many detections, with enough proposals."""
        if not 1 <= max_detections <= 1_000_000:
            raise InputError(f"max_detections is {max_detections}, expected from 1 to 1,000,000")
        if max_detections <= self.max_detections:
            return {"max_detections": max_detections}

        def at_least(counts: Sequence[int], per_detection: Sequence[int]) -> list[int]:
            pairs = zip(counts, per_detection, strict=True)
            return [max(count, each * max_detections) for count, each in pairs]

        # These are the ratios of the defaults.
        return {
            "max_detections": max_detections,
            "train_proposals": at_least(self.train_proposals, (10, 5)),
            "test_proposals": at_least(self.test_proposals, (10, 3)),
            "search_boxes": max(self.search_boxes, 3 * max_detections),
        }

    def scale_for(self, height: int, width: int) -> float:
        return min(self.min_size / min(height, width), self.max_size / max(height, width))
