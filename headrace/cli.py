"""The `headrace` command."""

import argparse
import os
import warnings
from pathlib import Path

from headrace import __version__, demo, doctor, indexing
from headrace.errors import HeadraceError


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _png(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png or .jpg")
    return Path(text)


def main() -> None:
    parser = argparse.ArgumentParser("headrace", description="Fast loading and augmentation of training images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("demo", help="pack an LMDB, time a training pipeline on it, and save a contact sheet")
    command.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: pictures that it draws")
    command.add_argument("--output", type=_png, default="headrace-demo.png", help="the sheet (default: %(default)s)")
    command.add_argument("--batches", type=_count, default=50, help="how many to time (default: %(default)s)")
    command.set_defaults(run=lambda given: demo.run(given.folder, given.output, given.batches))

    command = commands.add_parser("index", help="build the JPEG seek index now, and not during the second epoch")
    command.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a Caffe LMDB, or a folder of pictures")
    command.add_argument("--threads", type=_count, default=os.cpu_count(), help="default: one for each core")
    command.set_defaults(run=lambda given: indexing.index(given.paths, given.threads))

    command = commands.add_parser("cache", help="show or clear the cache of JPEG seek indexes")
    command.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    command.set_defaults(run=lambda given: indexing.report(clear=given.action == "clear"))

    command = commands.add_parser("doctor", help="check the GPU, Triton and the decoders, and say how to mend them")
    command.set_defaults(run=lambda _: doctor.run())

    given = parser.parse_args()
    warnings.formatwarning = lambda message, *_: f"{message}\n"
    try:
        given.run(given)
    except (HeadraceError, OSError) as error:
        parser.exit(1, f"headrace: {str(error).splitlines()[0]}\n")
    except KeyboardInterrupt:
        parser.exit(130)
