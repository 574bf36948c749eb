"""The `rcnn-ops` command."""

import argparse

from rcnn_ops.info import build_info


def _info(_: argparse.Namespace) -> None:
    for name, value in build_info().items():
        print(f"{name + ':':20}{value}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="rcnn-ops", description="Detection ops for torch.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show versions and the kernels in use").set_defaults(run=_info)
    options = parser.parse_args(arguments)
    options.run(options)
