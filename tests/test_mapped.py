import gc
import os
from pathlib import Path

import numpy as np
import pytest

from headrace.errors import DataError
from headrace.readers.mapped import MappedFiles, MappedRecords, read_whole

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def test_a_batch_spans_many_files_with_no_copy_and_no_descriptor(tmp_path):
    contents = [b"%d," % index * (1 + index * 7) for index in range(600)]
    paths = [tmp_path / str(index) for index in range(len(contents))]
    for path, content in zip(paths, contents):
        path.write_bytes(content)
    files = MappedFiles(paths, "shard")
    records = MappedRecords(files, [(np.array([0, 1]), np.array([1, len(content) - 1])) for content in contents])
    assert not [entry for entry in Path("/proc/self/fd").iterdir() if entry.resolve().parent == tmp_path]
    records.read_ahead(np.arange(len(records)))
    samples = records.samples(np.array([1199, 0, 513]))
    assert samples.data is files.data
    assert records.describe(513) == f"the record 1 of {paths[256]}"
    del files, records
    if not (child := os.fork()):
        os._exit(bytes(samples[0]) != contents[599][1:])
    assert os.waitpid(child, 0)[1] == 0
    assert [bytes(samples[index]) for index in range(3)] == [contents[599][1:], b"0", contents[256][1:]]
    del samples
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("read", [read_whole, lambda path, what: MappedFiles([path], what)])
@pytest.mark.parametrize(("content", "cause"), [(None, "not exist"), (b"", "empty"), (LFS_POINTER, "Git LFS")])
def test_a_file_with_no_data_is_named(tmp_path, read, content, cause):
    if content is not None:
        (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(DataError, match=rf"the shard .*a\.tar .*{cause}"):
        read(tmp_path / "a.tar", "shard")
