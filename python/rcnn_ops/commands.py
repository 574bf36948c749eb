"""What each command does and prints. Each imports the models only if it needs them."""

import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

from rcnn_ops.errors import InputError
from rcnn_ops.info import build_info

_LOADING_OPTIONS = {"device", "precision", "max_detections", "min_size", "tile_size"}


def _load(run: str, options: dict[str, Any]) -> Any:
    from rcnn_ops.engine import load

    return load(run, **{name: options.pop(name) for name in options.keys() & _LOADING_OPTIONS})


def info() -> None:
    for name, value in build_info().items():
        print(f"{name + ':':20}{value}")


def train(
    data: str | None = None, out: str | None = None, resume: str | None = None, **options: Any
) -> None:
    from rcnn_ops import engine
    from rcnn_ops.engine.run_folder import RunFolder

    if resume:
        engine.resume(out := resume, data, **options)
    elif data and out:
        engine.train(data, out, **options)
    else:
        raise InputError("train needs DATA and --out RUN, or --resume RUN")
    if os.environ.get("RANK", "0") == "0":
        print(f"The model, its log and its plots are in {out}")
        if scores := RunFolder(Path(out)).read_record().get("validation"):
            summary = f"AP {scores['AP']:.3f}  AP50 {scores['AP50']:.3f}"
            print(f"On {scores['images']:,} validation images: {summary}")


def evaluate(
    run: str, as_json: bool = False, plot: str | None = None, out: str | None = None, **options: Any
) -> None:
    from rcnn_ops.engine.evaluation import assess
    from rcnn_ops.engine.tables import scores_as_text

    report = assess(_load(run, options), **options)
    scores = report.scores
    print(json.dumps(scores, indent=1) if as_json else scores_as_text(scores), flush=True)
    if results := options.get("results"):
        report.write_results(results)
        print(f"The detections are in {results}", file=sys.stderr)
    is_drawn = report.draw(out or (run if Path(run).is_dir() else "."), plot)
    if not is_drawn and (out or (plot and not Path(plot).is_file())):  # it was asked for by name
        sys.exit(1)


def _print_text(results: list[dict[str, Any]], threshold: float, is_one_image: bool) -> None:
    from rcnn_ops.engine import as_text
    from rcnn_ops.engine.text import escaped

    kept = (row for row in results if row["score"] >= threshold)
    for _, group in itertools.groupby(kept, lambda row: row["image_id"]):
        rows = list(group)
        if not is_one_image or "frame" in rows[0]:
            frame = f", frame {rows[0]['frame']}" if "frame" in rows[0] else ""
            print(f"==> {escaped(rows[0]['file_name'])}{frame} <==")
        boxes = [[x, y, x + width, y + height] for x, y, width, height in (r["bbox"] for r in rows)]
        print(as_text(boxes, [escaped(row["category_name"]) for row in rows]))


def detect(
    run: str, images: list[str], threshold: float = 0.5, text: bool = False, **options: Any
) -> None:
    from rcnn_ops import engine

    model = _load(run, options)
    results = engine.detect(model, images, threshold=threshold, **options)
    if text:
        _print_text(results, threshold, len(images) == 1 and Path(images[0]).is_file())


def export(run: str, out: str, **options: Any) -> None:
    from rcnn_ops import engine

    engine.export(_load(run, options | {"device": "cpu"}), out)
    print(f"The model is in {out}")


def demo(out: Path | None = None, **options: Any) -> None:
    from rcnn_ops.engine import demo
    from rcnn_ops.engine.detection_files import numbered_folders

    out = out or numbered_folders("rcnn-ops-demo")[-1]
    scores, page = demo.demo(out, **options)
    summary = "  ".join(f"{key} {scores[key]:.3f}" for key in ("AP", "AP50", "F1"))
    print(f"On {scores['images']} generated pages that it never saw: {summary}")
    print(f"To read that page, or a photo of your own: rcnn-ops detect {out} {page} --text")
