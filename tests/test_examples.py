"""Whole programs, as users run them."""

import json
import re
import subprocess
import sys

import pytest
import torch
from PIL import Image

from headrace.demo import folder_pictures
from headrace.readers.caffe import write_encoded
from tests.support import ROOT, python, shared


@pytest.mark.parametrize("with_photos", [False, True])
def test_the_demo(tmp_path, jpegs, with_photos):
    (tmp_path / "one.JPG").write_bytes(jpegs[0])
    (tmp_path / "._one.JPG").write_bytes(b"litter")
    sheet = tmp_path / "sheet.png"
    result = python("-m", "headrace", "demo", *[tmp_path] * with_photos, "--batches", 2, "--output", sheet)
    assert re.search(r"Device: .+\nSpeed: [\d,]+ images per second", result.stdout)
    assert len(Image.open(sheet).getcolors(2**24)) > 1000


def test_the_demo_names_a_bad_photo(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"<html>")
    command = [sys.executable, "-m", "headrace", "demo", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 1
    assert re.search("headrace: .*not an image.*broken.jpg", result.stderr) and "Traceback" not in result.stderr


def test_the_readme_example(database):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    check = "assert images.shape == (128, 3, 224, 224) and set(labels.ravel().tolist()) == set(range(10))"
    python("-c", code.replace('"train_lmdb"', repr(str(database))) + check)


def test_dalis_paddle_notebook_runs_with_only_its_imports_changed(tmp_path):
    pytest.importorskip("paddle")
    cells = json.loads(shared("seeds/000_f4ef5ff25b5f0493.txt").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    (tmp_path / "db").mkdir()
    write_encoded(tmp_path / "db" / "lmdb", folder_pictures(shared("data/photos")))
    if 0 < torch.cuda.device_count() < 8:
        code = code.replace("N = 8", f"N = {torch.cuda.device_count()}")
    result = python("-c", code.replace("nvidia.dali", "headrace"), DALI_EXTRA_PATH=str(tmp_path))
    assert result.stdout.strip() == "OK"
