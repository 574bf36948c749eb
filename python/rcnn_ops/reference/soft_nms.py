import torch
from torch import Tensor

from rcnn_ops.reference._precision import exponential, widen
from rcnn_ops.reference.box_iou import paired_box_iou


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 1e-3,
    method: str = "gaussian",
    idxs: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    boxes, scores = widen(boxes, scores)
    scores, kept = scores.clone(), []
    (waiting,) = torch.where(scores > score_threshold)
    while len(waiting):
        best = waiting[scores[waiting].argmax()]
        kept.append(int(best))
        waiting = waiting[waiting != best]
        iou = paired_box_iou(boxes[best], boxes[waiting])
        if idxs is not None:
            iou = iou * (idxs[waiting] == idxs[best])
        if method == "gaussian":
            scores[waiting] *= exponential(-iou * iou / iou.new_tensor(sigma))
        else:
            scores[waiting] *= torch.where(iou > iou_threshold, 1 - iou, 1)
        waiting = waiting[scores[waiting] > score_threshold]
    return waiting.new_tensor(kept), scores[kept]
