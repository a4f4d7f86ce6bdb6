"""Finds files whose names a list or annotations spell otherwise than the disk does."""

import os
import unicodedata
from itertools import islice

from headrace.readers.mapped import PathLike

_PROBED = 32  # names; if these all exist, the rest cost no look at the disk


def _is_plain(text: str) -> bool:
    return text.isascii() and "\\" not in text and '"' not in text


def _spellings(name: str) -> list[str]:
    """Spreadsheets quote a name with spaces, Windows writes backslashes, and macOS parts a letter from its accent."""
    bare = name.removeprefix('"').removesuffix('"').replace("\\", "/")
    return list(dict.fromkeys([name, bare, *(unicodedata.normalize(form, bare) for form in ("NFC", "NFD"))]))


def as_on_disk(root: PathLike, names: list[str]) -> list[str]:
    """A name that exists is kept, and so is one that does not in any spelling."""

    def exists(name: str) -> bool:
        return os.path.exists(os.path.join(root, name))

    doubtful = (name for name in names if not _is_plain(name) and len(_spellings(name)) > 1)
    if _is_plain("".join(names)) or all(map(exists, islice(doubtful, _PROBED))):
        return names
    return [name if _is_plain(name) else next(filter(exists, _spellings(name)), name) for name in names]
