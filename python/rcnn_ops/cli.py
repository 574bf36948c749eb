"""The `rcnn-ops` command's arguments."""

import argparse
import io
import logging
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from rcnn_ops import commands, launch
from rcnn_ops.choices import FEATURE_LAYERS, LABEL_FORMATS, MODEL_KINDS, PRECISIONS
from rcnn_ops.errors import InputError
from rcnn_ops.ops.warp_regions import WARPS

_RUN_HELP = "a folder from `train`, or fasterrcnn_resnet50_fpn for torchvision's COCO weights"


def _add_data_options(add: Any, default_split: str) -> None:
    add("--split", metavar="S", help=f"a split, or all (default: {default_split})")
    add("--labels", choices=LABEL_FORMATS, help="if the folder holds several")


def _add_size_options(
    add: Any, size: str = "RUN's", tile: str = "RUN's", limit: str = "RUN's"
) -> None:
    shorter_side = f"the shorter side of an image or tile, once resized (default: {size})"
    add("--image-size", dest="min_size", type=int, metavar="PX", help=shorter_side)
    tiles = f"cut larger images into tiles of this side; 0 never does (default: {tile})"
    add("--tile", dest="tile_size", type=int, metavar="PX", help=tiles)
    add("--max-detections", type=int, metavar="N", help=f"in an image (default: {limit})")


def _add_device_options(add: Any) -> None:
    add("--device", help="cpu, cuda or a GPU's number (default: a GPU, if the kernels run on it)")
    add("--precision", choices=PRECISIONS, help="auto: 16 bits where the hardware has them")


def _add_training_options(add: Any) -> None:
    add("--from", dest="start_from", metavar="RUN", help="fine-tune this model, for any classes")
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
    add("--allow-new-data", action="store_true", help="resume although the data has changed")
    add("--batch-size", type=int, metavar="N", help="images per step and process (default 1 or 2)")
    add(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="at its peak, for new layers (default 0.001)",
    )
    add(
        "--flip",
        action=argparse.BooleanOptionalAction,
        help="mirror half of the images (default: unless a class is a character, left or right)",
    )
    add(
        "--no-validation",
        dest="validation",
        action="store_false",
        help="keep the last model, and set none of a train split aside",
    )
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


def _add_demo(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=MODEL_KINDS, help="default faster-rcnn; the others get easier pages")
    add("--out", type=Path, metavar="DIR", help="default: a new folder here")
    add("--minutes", type=float, metavar="N", help="of training (default 2.3)")
    _add_device_options(add)


def _add_train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="a folder with Pascal VOC, COCO or YOLO labels")
    folder = parser.add_mutually_exclusive_group(required=True).add_argument
    folder("--out", metavar="RUN", help="a new folder")
    folder("--resume", metavar="RUN", help="go on with this run; it needs no other option")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--epochs", type=float, metavar="N", help="default 20")
    length("--minutes", type=float, metavar="N", help="fit the schedule to this time")
    add("--model", choices=MODEL_KINDS, help="default faster-rcnn")
    _add_data_options(add, "train, less a tenth if there is no val")
    _add_size_options(
        add,
        size="192 to 800, by the objects' size",
        tile="if objects would be too small",
        limit="twice the most crowded image's objects, and at least 100",
    )
    _add_training_options(add)
    _add_device_options(add)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=_RUN_HELP)
    add("data", metavar="DATA", help="a folder with Pascal VOC, COCO or YOLO labels")
    _add_data_options(add, "test, val or else all, less the images that RUN was trained on")
    add("--json", dest="as_json", action="store_true", help="print the scores as JSON")
    add("--out", metavar="DIR", help="for the plots and the worst images (default RUN)")
    add("--plot", metavar="FILE", help="for the precision-recall curves alone")
    add("--results", metavar="FILE", help="write the detections as COCO results, with DATA's ids")
    _add_size_options(add)
    _add_device_options(add)


def _add_detect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=_RUN_HELP)
    add("images", nargs="+", metavar="IMAGES", help="photos, videos or folders")
    add("--out", metavar="DIR", help="default: a new folder here")
    add("--threshold", type=float, metavar="SCORE", help="the least that is shown (default 0.5)")
    add("--text", action="store_true", help="print what was found, in reading order")
    _add_size_options(add)
    _add_device_options(add)


def _add_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    _add_size_options(parser.add_argument)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rcnn-ops",
        description="Detection ops and R-CNN models.",
        epilog="example: rcnn-ops train DATA --out RUN --minutes 5",
    )
    version = f"rcnn-ops {metadata.version('rcnn_ops')}"
    parser.add_argument("--version", action="version", version=version)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, summary: str, *examples: str) -> argparse.ArgumentParser:
        lines = [f"  rcnn-ops {function.__name__} {example}".rstrip() for example in examples]
        own = subparsers.add_parser(
            function.__name__,
            help=summary,
            description=summary,
            epilog="\n".join(["example:" if len(lines) == 1 else "examples:", *lines]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,  # so that the functions' own defaults apply
        )
        own.set_defaults(command=function)
        return own

    command(commands.info, "show versions and the kernels in use", "")
    summary = "train a reader of handwritten digits, with no download"
    _add_demo(command(commands.demo, summary, "--out RUN"))
    summary = "train a detector on labelled photos, or resume its training"
    examples = "DATA --out RUN --minutes 5", "--resume RUN", "NEW_DATA --from RUN --out NEW_RUN"
    _add_train(command(commands.train, summary, *examples))
    _add_evaluate(command(commands.evaluate, "score a detector on labelled photos", "RUN DATA"))
    summary = "find objects in photos and videos"
    _add_detect(
        command(commands.detect, summary, "RUN photos/ a.mp4 --out DIR", "RUN a.jpg --text")
    )
    summary = "write a Faster R-CNN as an ONNX file that needs no rcnn_ops"
    _add_export(command(commands.export, summary, "RUN --out model.onnx"))
    subparsers.add_parser("run", help=launch.SUMMARY)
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
