"""The `rcnn-ops` command. It imports the models only for a command that needs them."""

import argparse
import io
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from rcnn_ops import launch
from rcnn_ops.choices import FEATURE_LAYERS, LABEL_FORMATS, MODEL_KINDS, PRECISIONS
from rcnn_ops.errors import InputError
from rcnn_ops.files import Dispensable
from rcnn_ops.info import build_info
from rcnn_ops.ops.warp_regions import WARPS

_RUN_HELP = "a folder from `train`, or fasterrcnn_resnet50_fpn for torchvision's COCO weights"


def _info() -> None:
    for name, value in build_info().items():
        print(f"{name + ':':20}{value}")


def _train(**options: Any) -> None:
    from rcnn_ops.engine import train

    train(**options)
    if os.environ.get("RANK", "0") == "0":
        has_log = Path(options["out"], "losses.png").exists()  # R-CNN may skip fine-tuning
        what = "The model, its log and losses.png are" if has_log else "The model is"
        print(f"{what} in {options['out']}")


def _load(run: str, options: dict[str, Any]) -> Any:
    from rcnn_ops.engine import load

    names = options.keys() & {"device", "precision", "max_detections"}
    return load(run, **{name: options.pop(name) for name in names})


def _print_scores(scores: dict[str, Any]) -> None:
    from rcnn_ops.engine.text import columns, plain

    print("  ".join(f"{key} {scores[key]:.3f}" for key in ("AP", "AP50", "AP75")))
    rows = [(plain(name), own) for name, own in [*scores["classes"].items(), ("(mean)", scores)]]
    width = max(columns(name) for name, _ in rows)
    print(f"{'':{width}}     AP  VOC all-point  VOC 11-point")
    for name, own in rows:
        voc = f"{own['VOC_all_point']:13.3f}  {own['VOC_11_point']:12.3f}"
        print(f"{name}{' ' * (width - columns(name))}  {own['AP']:.3f}  {voc}")


def _evaluate(run: str, as_json: bool = False, plot: str | None = None, **options: Any) -> None:
    from rcnn_ops.engine.evaluation import assess

    evaluation = assess(_load(run, options), **options)
    if as_json:
        print(json.dumps(evaluation.scores, indent=1))
    else:
        _print_scores(evaluation.scores)
    sys.stdout.flush()
    if results := options.get("results"):
        evaluation.write_results(results)
        print(f"The detections are in {results}", file=sys.stderr)
    path = plot or Path(run if Path(run).is_dir() else ".") / "precision-recall.png"
    plotting = Dispensable("the precision-recall curves")
    with plotting:
        evaluation.plot(path)
        print(f"The precision-recall curves are in {path}", file=sys.stderr)
    if plot and plotting.has_failed:  # it was asked for by name
        sys.exit(1)


def _detect(run: str, **options: Any) -> None:
    from rcnn_ops.engine import detect

    model = _load(run, options)
    results = detect(model, **options)
    print(
        f"The pictures and detections.json, with {len(results):,} results, are in {options['out']}"
    )


def _demo(**options: Any) -> None:
    from rcnn_ops.engine import demo

    scores, picture = demo.demo(
        options.pop("out", None) or demo.unused_folder("rcnn-ops-demo"), **options
    )
    _print_scores(scores)
    print(f"One sheet with its digits found and read is in {picture}")


def _add_training_options(add: Any) -> None:
    add("--backbone", metavar="NAME", help="a timm model (default resnet18.tv_in1k)")
    add("--backbone-weights", dest="pretrained", metavar="FILE", help="in place of the hub's")
    add("--from-scratch", dest="pretrained", action="store_false", help="use no pretrained weights")
    add(
        "--single-map",
        dest="strides",
        action="store_const",
        const=[16],
        help="Faster R-CNN as in the paper: no pyramid, RoIPool, 9 anchors",
    )
    add(
        "--image-size",
        dest="min_size",
        type=int,
        metavar="PX",
        help="the shorter side (default: 320 to 800, by the objects' size)",
    )
    add(
        "--tile-size",
        type=int,
        metavar="PX",
        help="cut larger images into tiles; 0 never does (default: if objects would be too small)",
    )
    add("--allow-new-data", action="store_true", help="resume although the data has changed")
    add("--batch-size", type=int, metavar="N", help="images per step and process (default 2)")
    add(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="at its peak, for new layers (default 0.001)",
    )
    add("--no-flip", dest="flip", action="store_false", help="never mirror images, as for text")
    add("--seed", type=int, metavar="N")
    add("--search-boxes", type=int, metavar="N", help="R-CNN and Fast R-CNN: proposals per image")
    add(
        "--crop-size",
        type=int,
        metavar="PX",
        help="R-CNN: the CNN's input (default 64; 224 for VGG)",
    )
    add("--warp", choices=WARPS, help="R-CNN (default anisotropic)")
    add(
        "--feature-layer",
        choices=FEATURE_LAYERS,
        help="R-CNN: the SVMs' input (default fc7)",
    )
    add(
        "--svm-overlap",
        type=float,
        metavar="IOU",
        help="R-CNN: negatives overlap less (default 0.3)",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rcnn-ops", description="Detection ops and R-CNN models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help=launch.SUMMARY)

    def command(function: Any, summary: str) -> argparse.ArgumentParser:
        # Options that are not given are left out, so that the functions' defaults apply.
        own = commands.add_parser(
            function.__name__[1:],
            help=summary,
            description=summary,
            argument_default=argparse.SUPPRESS,
        )
        own.set_defaults(command=function)
        return own

    command(_info, "show versions and the kernels in use")
    demo = command(_demo, "train a detector of handwritten digits, with no download")
    train = command(_train, "train a detector on labelled photos, or resume its training")
    evaluate = command(_evaluate, "score a detector on labelled photos")
    detect = command(_detect, "find objects in photos")

    for own in (evaluate, detect):
        own.add_argument("run", metavar="RUN", help=_RUN_HELP)
    for own, default in (
        (train, "train, or else nine tenths of the images"),
        (evaluate, "test, val or else all, less the images that RUN was trained on"),
    ):
        own.add_argument(
            "data", metavar="DATA", help="a folder with Pascal VOC, COCO or YOLO labels"
        )
        own.add_argument("--split", metavar="S", help=f"a split, or all (default: {default})")
        own.add_argument("--labels", choices=LABEL_FORMATS, help="if the folder holds several")
    for own in (demo, train):
        own.add_argument("--model", choices=MODEL_KINDS, help="default faster-rcnn")
    demo.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder here")
    demo.add_argument("--minutes", type=float, metavar="N", help="of training (default 1.5)")
    train.add_argument("--out", required=True, metavar="RUN", help="a new folder, or one to resume")
    length = train.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=float, metavar="N", help="default 20")
    length.add_argument("--minutes", type=float, metavar="N", help="fit the schedule to this time")
    _add_training_options(train.add_argument)
    evaluate.add_argument(
        "--json", dest="as_json", action="store_true", help="print the scores as JSON"
    )
    evaluate.add_argument("--plot", metavar="FILE", help="default RUN/precision-recall.png")
    evaluate.add_argument(
        "--results", metavar="FILE", help="write the detections as COCO results, with DATA's ids"
    )
    for own, default in (
        (train, "twice the most crowded image's objects, and at least 100"),
        (evaluate, "RUN's"),
        (detect, "RUN's"),
    ):
        own.add_argument(
            "--max-detections", type=int, metavar="N", help=f"in an image (default: {default})"
        )
    detect.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    detect.add_argument("--out", required=True, metavar="DIR")
    detect.add_argument(
        "--threshold", type=float, metavar="SCORE", help="the least that is drawn (default 0.5)"
    )
    for own in (demo, train, evaluate, detect):
        own.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
        own.add_argument(
            "--precision",
            choices=PRECISIONS,
            help="auto: bfloat16 where the hardware has it",
        )
    return parser


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["run"]:  # what follows is the program's, so argparse must not read it
        launch.run(arguments[1:])
    options = vars(_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot show must not stop it
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rcnn_ops").setLevel(logging.INFO)
    try:
        options.pop("command")(**options)
    except ModuleNotFoundError as error:
        sys.exit(f'rcnn-ops: {error}. In rcnn_ops\'s source folder, run: pip install ".[models]"')
    except (InputError, OSError) as error:
        sys.exit(f"rcnn-ops: {error}")
    except KeyboardInterrupt as stop:
        print(f"rcnn-ops: interrupted{f'; {stop}' if stop.args else ''}", file=sys.stderr)
        sys.exit(130)
