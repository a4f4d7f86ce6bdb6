"""The `headrace` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from headrace import __version__, demo, doctor, indexing, inspecting, packing
from headrace.errors import HeadraceError
from headrace.opening import open_path
from headrace.pipeline.threads import usable_cores


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _png(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png or .jpg")
    return Path(text)


def _size(text: str) -> tuple[int, ...]:
    return tuple(map(_count, text.lower().split("x", 1)))


def _quality(text: str) -> int:
    if _count(text) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 1 to 100")
    return int(text)


def _pack(given: argparse.Namespace) -> None:
    settings = packing.Settings(
        given.resize, given.quality, given.seed if given.shuffle else None, given.skip_bad, given.threads
    )
    packing.run(open_path(given.source, given.root), given.destination, settings)


def _inspect(given: argparse.Namespace) -> None:
    source = open_path(given.path, given.root, given.database)
    inspecting.run(source, given.verify, given.limit, given.output, given.threads)


def _index(given: argparse.Namespace) -> None:
    indexing.index(((path, open_path(path, given.root, given.database)) for path in given.paths), given.threads)


def _parser() -> argparse.ArgumentParser:
    sweeping = argparse.ArgumentParser(add_help=False)
    sweeping.add_argument("--threads", type=_count, default=usable_cores(), help="default: one for each core")
    sweeping.add_argument("--root", type=Path, metavar="FOLDER", help="of the pictures in a list or in annotations")
    opening = argparse.ArgumentParser(add_help=False, parents=[sweeping])
    opening.add_argument("--database", metavar="NAME", help="an LMDB's sub-database")

    parser = argparse.ArgumentParser("headrace", description="Fast loading and augmentation of training images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("demo", help="pack an LMDB, time a training pipeline on it, and save a contact sheet")
    command.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: pictures that it draws")
    command.add_argument("--output", type=_png, default="headrace-demo.png", help="the sheet (default: %(default)s)")
    command.add_argument("--batches", type=_count, default=50, help="how many to time (default: %(default)s)")
    command.set_defaults(run=lambda given: demo.run(given.folder, given.output, given.batches))

    command = commands.add_parser("pack", parents=[sweeping], help="write a Caffe LMDB from pictures")
    command.add_argument("source", type=Path, metavar="SOURCE", help="a folder of class folders, or a file list")
    command.add_argument("destination", type=Path, metavar="DEST", help="the database's folder, which must not exist")
    command.add_argument("--resize", type=_size, metavar="SIZE", help="the shorter side, as 256, or WIDTHxHEIGHT")
    command.add_argument("--quality", type=_quality, default=95, help="of resized JPEGs (default: %(default)s)")
    command.add_argument("--shuffle", action="store_true", help="store the pictures in a random order")
    command.add_argument("--seed", type=int, default=0, help="of that order (default: %(default)s)")
    command.add_argument("--skip-bad", action="store_true", help="list bad pictures and leave them out, not stop")
    command.set_defaults(run=_pack)

    command = commands.add_parser("inspect", parents=[opening], help="describe a data set, and find its bad records")
    command.add_argument("path", type=Path, metavar="PATH", help="a data set in any format")
    command.add_argument("--verify", action="store_true", help="decode every picture")
    command.add_argument("--limit", type=_count, metavar="N", help="look at only so many records, evenly spread")
    command.add_argument(
        "--output",
        "--sheet",
        type=_png,
        default="headrace-inspect.png",
        help="the contact sheet (default: %(default)s)",
    )
    command.add_argument("--no-sheet", dest="output", action="store_const", const=None, help="write no file")
    command.set_defaults(run=_inspect)

    command = commands.add_parser(
        "index", parents=[opening], help="build the JPEG seek index now, and not during the second epoch"
    )
    command.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a data set in any format")
    command.set_defaults(run=_index)

    command = commands.add_parser("cache", help="show or clear the cache of JPEG seek indexes")
    command.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    command.set_defaults(run=lambda given: indexing.report(clear=given.action == "clear"))

    command = commands.add_parser("doctor", help="check the GPU, Triton and the decoders, and say how to mend them")
    command.set_defaults(run=lambda _: doctor.run())
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not suit the terminal.
    warnings.formatwarning = lambda message, *_: f"{message}\n"
    try:
        given.run(given)
    except (HeadraceError, OSError) as error:
        parser.exit(1, f"headrace: {str(error).splitlines()[0]}\n")
    except KeyboardInterrupt:
        parser.exit(130)
