"""The papers' experiments, on any dataset with a train and a test split.

layers     R-CNN's SVMs on pool5, fc6 and fc7, with and without fine-tuning
svm        the fine-tuned softmax against the SVMs
regression R-CNN with and without box regression
warps      the three ways to warp a proposal
detectors  R-CNN, Fast R-CNN and Faster R-CNN side by side

Trained models stay in the output folder, where the other experiments find them.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from rcnn_ops import engine
from rcnn_ops.choices import FEATURE_LAYERS
from rcnn_ops.data import read_dataset, read_image
from rcnn_ops.engine import rcnn_stages
from rcnn_ops.models import MODELS, RCNN
from rcnn_ops.ops.warp_regions import WARPS

Rows = Iterator[tuple[str, Any]]


class Experiments:
    def __init__(self, data: str, out: Path, minutes: float) -> None:
        self.train, self.test = read_dataset(data, "train"), read_dataset(data, "test")
        self.out, self.minutes = out, minutes

    def trained(self, name: str, **options: Any) -> Any:
        record = self.out / f"{name}.json"
        if not record.exists():
            start = time.monotonic()
            engine.train(
                self.train, self.out / name, **options or {"model": name, "minutes": self.minutes}
            )
            record.write_text(json.dumps({"seconds": time.monotonic() - start}))
        return engine.load(self.out / name)

    def without_regression(self, model: Any) -> Any:
        for parameter in model.regressors.parameters():
            parameter.zero_()
        return model

    def layers(self) -> Rows:
        untuned = RCNN(self.train.class_names).to(self.trained("rcnn").mean.device)
        for title, model in (("not fine-tuned", untuned), ("fine-tuned", self.trained("rcnn"))):
            self.without_regression(model).has_svms.fill_(True)
            with tempfile.TemporaryDirectory(dir=self.out) as folder:
                cache = rcnn_stages.FeatureCache(model, self.train, Path(folder), FEATURE_LAYERS)
                for layer in FEATURE_LAYERS:
                    width, classes = (
                        next(cache.stream(layer))[0].shape[1],
                        len(self.train.class_names),
                    )
                    model.config.feature_layer = layer
                    model.svms = torch.nn.Linear(width, classes + 1, device=model.mean.device)
                    model.svms.load_state_dict(
                        rcnn_stages.fit_svms(cache, layer, 0.3, classes, width)
                    )
                    yield f"{layer}, {title}", model

    def svm(self) -> Rows:
        model = self.without_regression(self.trained("rcnn"))
        yield "SVM", model
        model.has_svms.fill_(False)
        yield "softmax", model

    def regression(self) -> Rows:
        yield "with box regression", self.trained("rcnn")
        yield "without", self.without_regression(self.trained("rcnn"))

    def warps(self) -> Rows:
        yield WARPS[0], self.trained("rcnn")
        for warp in WARPS[1:]:
            yield warp, self.trained(f"rcnn-{warp}", model="rcnn", minutes=self.minutes, warp=warp)

    def detectors(self) -> Rows:
        photos = [read_image(image.path) for image in self.test.images[:20]]
        for name in reversed(MODELS):
            model = self.trained(name)
            minutes = json.loads((self.out / f"{name}.json").read_text())["seconds"] / 60
            with torch.no_grad():
                for _ in range(2):  # the first pass warms up
                    start = time.monotonic()
                    for photo in photos:
                        model([photo])
            seconds = (time.monotonic() - start) / len(photos)
            yield f"{name}: {minutes:.1f} min to train, {seconds:.3f} s per image", model


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.experiments",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("experiment", choices=["layers", "svm", "regression", "warps", "detectors"])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="FOLDER")
    parser.add_argument(
        "--minutes", type=float, default=2, help="of training for each model (default 2)"
    )
    options = parser.parse_args()
    out = options.out / f"{Path(options.data).resolve().name}-{options.minutes:g}-minutes"
    experiments = Experiments(options.data, out, options.minutes)
    print("| Model | AP | AP50 | AP75 |\n|---|--:|--:|--:|")
    for title, model in getattr(experiments, options.experiment)():
        scores = engine.evaluate(model, experiments.test)
        print(
            f"| {title} | "
            + " | ".join(f"{scores[key]:.3f}" for key in ("AP", "AP50", "AP75"))
            + " |",
            flush=True,
        )


if __name__ == "__main__":
    main()
