"""All that defines a detector but its weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rcnn_ops.choices import FEATURE_LAYERS
from rcnn_ops.errors import InputError
from rcnn_ops.ops.warp_regions import WARPS


@dataclasses.dataclass
class DetectorConfig:
    """The defaults suit a small set of photos on a CPU. A checkpoint stores every field.

    Example:
        >>> config = DetectorConfig(["cat", "dog"], min_size=240)
        >>> config.category_ids, config.scale_for(height=480, width=640)
        ([1, 2], 0.5)
    """

    class_names: Sequence[str]
    """Label `i + 1` is `class_names[i]`; label 0 is the background."""
    category_ids: Sequence[int] = ()
    """The classes' ids in COCO-format results, if they are not the labels."""
    backbone: str = "resnet18.tv_in1k"
    """A timm model."""
    frozen_norm: bool = True
    """Fold batch norm into the convolutions. Training from scratch needs it live."""

    min_size: int = 320
    """Images are resized to this on their shorter side."""
    max_size: int = 544
    """An image whose longer side would then be more is resized to this on that side."""
    enlarge: bool = True
    """If not, a smaller image keeps its size."""
    antialias: bool = True
    """Whether images are smoothed as they shrink. torchvision's weights expect them not to be."""
    scale_jitter: float = 0.2
    """In training, the size varies by this share each way."""
    crop_jitter: float = 0.0
    """In training, up to this share of the height and the width is cropped away."""
    colour_jitter: float = 0.0
    """In half of the training images, light, contrast and saturation vary by this share."""
    tile_size: int = 0
    """If not 0, a larger image is cut into overlapping tiles of this side, before any resizing."""

    strides: Sequence[int] = (8, 16, 32)
    """The backbone's maps. Several make a pyramid, with RoIAlign; one is used with RoIPool."""
    image_pyramid: bool = False
    """Whether each further map is the first one's, of the image halved once more. What is learnt
    at one size then holds at every other."""
    canonical_scale: float = 224.0
    """A RoI of this side is pooled from the map of stride 16, one of half of it from 8."""
    channels: int = 96
    """Of the pyramid and the proposal network."""
    head_width: int = 512
    """Of the head's two hidden layers."""
    aligned: bool = True
    """As in `roi_align`. torchvision's weights need it off."""
    roi_context: float = 0.0
    """A RoI is pooled with this share of its size added on each side."""
    overlap_scores: bool = False
    """Whether a score also says how well its box fits. The head then runs twice, the second time
    on the boxes that it has refined."""

    anchor_sizes: Sequence[Sequence[float]] = ()
    """Per map, of which a feature pyramid has one more. By default they follow the strides."""
    anchor_ratios: Sequence[float] = (0.5, 1.0, 2.0)
    """Height over width."""
    true_anchor_stride: bool = True
    """If not, it is `image size // grid size`, as torchvision's weights need."""
    train_proposals: Sequence[int] = (1000, 500)
    """In training, how many proposals are kept before NMS, on each map, and how many after it."""
    test_proposals: Sequence[int] = (1000, 300)
    """The same two numbers, when detecting."""
    search_boxes: int = 2000
    """How many selective-search proposals R-CNN and Fast R-CNN take."""

    rois_per_image: int = 128
    """How many RoIs of an image a training step samples."""
    positive_share: float = 0.25
    """The largest share of those RoIs that are on an object."""
    jittered_objects: int = 0
    """How many RoIs training adds around an image's objects, as many for each class."""
    background_iou: float = 0.0
    """In training, a background RoI overlaps an object at least this much."""
    score_threshold: float = 0.01
    """Only higher scores are detected."""
    nms_threshold: float = 0.5
    """Of two detections of a class whose IoU is above this, the worse is dropped."""
    disjoint_objects: bool = False
    """Whether objects never lie on each other, so that of two boxes that do, the worse is wrong."""
    max_detections: int = 100
    """In an image."""

    crop_size: int = 64
    """R-CNN: the side to which each proposal is warped."""
    warp: str = "anisotropic"
    """R-CNN: how a proposal is made square, as in `warp_regions`."""
    feature_layer: str = "fc7"
    """R-CNN: what the SVMs read: "pool5", "fc6" or "fc7"."""
    svm_overlap: float = 0.3
    """R-CNN: an SVM's negatives overlap its objects less than this."""
    true_feature_axes: bool = True
    """R-CNN: if not, channels-last maps are read as channels-first, as some weights need."""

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
        for name in ("scale_jitter", "crop_jitter", "colour_jitter"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}, expected from 0 to under 1")
        if not 0 < self.svm_overlap <= 1:
            raise InputError(f"svm_overlap is {self.svm_overlap}, expected above 0 and at most 1")
        doubling = [self.strides[0] << i for i in range(len(self.strides))]
        if not self.strides or list(self.strides) != doubling:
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
    def has_feature_pyramid(self) -> bool:
        return self.has_pyramid and not self.image_pyramid

    @property
    def anchor_strides(self) -> list[int]:
        subsampled = [2 * self.strides[-1]] if self.has_feature_pyramid else []
        return [*self.strides, *subsampled]

    @property
    def side_multiple(self) -> int:
        """To which images are padded."""
        return max(2 * self.strides[-1], 32) if self.image_pyramid else 32

    def change(self, settings: dict[str, Any]) -> None:
        """In place, since a model's parts share it, and only if the result is valid."""
        vars(self).update(vars(dataclasses.replace(self, **settings)))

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
        scale = min(self.min_size / min(height, width), self.max_size / max(height, width))
        return scale if self.enlarge else min(scale, 1)
