"""Cuts a large JSON object into small ones, so that its lists never exist whole as Python objects."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.types import Array

_BLOCK = 2**18  # bytes
_QUOTE, _ESCAPE, _COMMA, _OPEN_LIST, _CLOSE_LIST, _OPEN, _CLOSE, _MINUS, _N, _I = b'"\\,[]{}-NI'
_NAN, _INFINITY, _NULL = (np.frombuffer(word, np.uint8) for word in (b"NaN", b"Infinity", b"null"))


@inlined
def _has(text: Array, at: int, word: Array) -> bool:
    same = 0
    while same < len(word) and at + same < len(text) and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@compiled
def _copy(text: Array, copy: Array) -> tuple[int, int, int, int, int]:
    """Returns the copy's length, and where to cut: at the last comma between the items of a member's list.

    That is the text's place after it, its place in the copy, and the start and end of the member's name.
    """
    at = to = depth = start = end = 0
    cut, is_object, is_list = (0, 0, 0, 0), False, False
    while at < len(text):
        byte = copy[to] = text[np.uint64(at)]
        at, to = at + 1, to + 1
        if byte == _QUOTE:
            first, is_escaped = at - 1, False
            while at < len(text):
                byte = copy[np.uint64(to)] = text[np.uint64(at)]
                at, to = at + 1, to + 1
                if byte == _QUOTE and not is_escaped:
                    break
                is_escaped = byte == _ESCAPE and not is_escaped
            if depth == 1:
                start, end = first, at
        elif byte < _I:
            if byte == _COMMA and depth == 2 and is_object and is_list:
                cut = at, to - 1, start, end
        elif byte in (_OPEN, _OPEN_LIST):
            depth += 1
            is_object = byte == _OPEN if depth == 1 else is_object
            is_list = byte == _OPEN_LIST if depth == 2 else is_list
        elif byte in (_CLOSE, _CLOSE_LIST):
            depth -= 1
        elif (byte == _N and _has(text, at - 1, _NAN)) or (byte == _I and _has(text, at - 1, _INFINITY)):
            at += (len(_NAN) if byte == _N else len(_INFINITY)) - 1
            to -= 1 + (to > 1 and copy[to - 2] == _MINUS)
            for letter in _NULL:
                copy[to], to = letter, to + 1
    return to, cut[0], cut[1], cut[2], cut[3]


def pieces(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """`{"a": [1, 2], "b": 3}` may come as `{"a": [1]}` and `{"a": [2], "b": 3}`, each with its place in the file.

    `NaN` and `Infinity`, which Python writes and JSON lacks, become `null`.
    """
    text = file.read(_BLOCK)
    position, text = len(text), text.removeprefix(codecs.BOM_UTF8)
    while True:
        copy = np.empty(len(text) * len(_NULL) // len(_NAN) + 1, np.uint8)
        length, used, written, start, end = _copy(np.frombuffer(text, np.uint8), copy)
        place = position - len(text)
        # Where nothing can be cut, the text doubles, so that it is not walked once for each block.
        if not (more := file.read(max(_BLOCK, len(text) - used))):
            yield place, copy[:length].tobytes()
            return
        if used:
            yield place, copy[:written].tobytes() + b"]}"
            text = b"{%b:[%b" % (text[start:end], text[used:])
        position, text = position + len(more), text + more
