"""An evaluation's scores, and what its files are made from, so that no failed write loses them."""

import logging
from pathlib import Path
from typing import Any

from rcnn_ops.data import Dataset, read_image
from rcnn_ops.engine import metrics, mistakes, storage
from rcnn_ops.engine.image_ids import ImageId
from rcnn_ops.engine.pictures import Mark, draw_marks
from rcnn_ops.files import Dispensable, written_atomically

logger = logging.getLogger(__name__)

_WORST_SHOWN = 8
_RIGHT, _WRONG, _MISSED = "#2ca02c", "#d62728", "#1f77ff"


class Report:
    def __init__(
        self,
        dataset: Dataset,
        image_ids: list[ImageId],
        detections: list[metrics.Found],
        curves: dict[int, metrics.Curve],
        scores: dict[str, Any],
    ) -> None:
        self.dataset, self.image_ids, self.detections = dataset, image_ids, detections
        self.curves = curves
        matches = [*map(metrics.match, dataset.images, detections)]
        self.best = mistakes.best_f1(dataset.images, detections, matches)
        self.mistakes, self.confusion = [], mistakes.Confusion()
        for image, found, own in zip(dataset.images, detections, matches, strict=True):
            self.mistakes.append(mistakes.mistakes_in(image, found, own, self.best.threshold))
            self.confusion.update(mistakes.confusion_in(image, found, self.mistakes[-1]))
        with_any = [index for index, own in enumerate(self.mistakes) if own.total]
        self.worst = sorted(with_any, key=lambda index: -self.mistakes[index].total)[:_WORST_SHOWN]
        self.scores = scores | self._at_best_threshold()

    def _at_best_threshold(self) -> dict[str, Any]:
        names = [None, *self.dataset.class_names]
        return {
            "best_threshold": self.best.threshold,
            "F1": self.best.f1,
            "precision": self.best.precision,
            "recall": self.best.recall,
            "confusion": [
                {"object": names[truth], "detected": names[found], "count": count}
                for (truth, found), count in sorted(self.confusion.items())
            ],
            "worst_images": [
                {
                    "file_name": str(self.dataset.images[index].path),
                    "missed": len(self.mistakes[index].missed),
                    "wrong": len(self.mistakes[index].wrong),
                }
                for index in self.worst
            ],
        }

    def write_results(self, path: str | Path) -> None:
        category_ids = self.dataset.category_ids
        rows = (
            {"image_id": image_id, "category_id": category_ids[label - 1], "bbox": box, "score": x}
            for image_id, found in zip(self.image_ids, self.detections, strict=True)
            for box, label, x in metrics.coco_rows(found)
        )
        storage.write_json_rows(Path(path), rows)

    def _draw_mistakes(self, index: int, path: Path) -> None:
        image, found, own = self.dataset.images[index], self.detections[index], self.mistakes[index]
        boxes, labels, scores = (found[key].tolist() for key in ("boxes", "labels", "scores"))
        marks = [Mark(boxes[i], labels[i], f"{scores[i]:.0%}", _WRONG) for i in own.wrong]
        marks += [
            Mark(image.boxes[i].tolist(), int(image.labels[i]), "missed", _MISSED)
            for i in own.missed
        ]
        marks += [Mark(boxes[i], labels[i], "", _RIGHT) for i in own.right]
        pixels = read_image(image.path, upright=image.upright)
        with written_atomically(path) as temporary:
            draw_marks(pixels, marks, self.dataset.class_names).save(temporary, quality=90)

    def draw(self, folder: str | Path | None, curves: str | Path | None) -> bool:
        """Every picture into `folder`, but the curves into their own file if it is given.

        Returns whether all were written.
        """
        if folder and not curves:
            curves = Path(folder, "precision-recall.png")
        names = self.dataset.class_names
        drawing_curves = Dispensable("the precision-recall curves")
        with drawing_curves:
            if curves:
                from rcnn_ops.engine.plots import plot_precision_recall

                plot_precision_recall(self.curves, names, Path(curves))
                logger.info("The precision-recall curves are in %s", curves)
        drawing_rest = Dispensable("the confusion matrix and the worst images")
        with drawing_rest:
            if folder:
                from rcnn_ops.engine.plots import plot_confusion

                title = f"at a score of {self.best.threshold:.2f} and an IoU of 0.5"
                plot_confusion(self.confusion, names, title, Path(folder, "confusion.png"))
                for rank in range(_WORST_SHOWN):
                    path = Path(folder, "worst-images", f"worst-{rank + 1}.jpg")
                    if rank < len(self.worst):
                        self._draw_mistakes(self.worst[rank], path)
                    else:  # an earlier evaluation's would pass for this one's
                        path.unlink(missing_ok=True)
                logger.info("confusion.png and worst-images/ are in %s", folder)
        return not (drawing_curves.has_failed or drawing_rest.has_failed)
