"""Whole programs, as users run them."""

import json
import re
import subprocess
import sys
import zipfile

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


def test_a_package_outside_the_repository_adds_operators_and_a_reader(tmp_path, jpegs):
    source = (ROOT / "examples" / "headrace-extras" / "headrace_extras.py").read_text()
    assert re.findall(r"(?:from|import) headrace.*|\b(?:extend|types)\._", source) == [
        "from headrace import extend, types"
    ]
    (tmp_path / "headrace_extras.py").write_text(source)
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for index, data in enumerate(jpegs):
            archive.writestr(f"class{index // 5}/{index}.jpg", data)
    (script := tmp_path / "train.py").write_text(f"""
from headrace import Pipeline, extend, fn
from headrace_extras import barrel, histogram, solarize, zip_reader

with Pipeline(10) as pipe:
    jpegs, labels = zip_reader(path={str(tmp_path / "photos.zip")!r})
    images = fn.crop(solarize(barrel(fn.decoders.image(jpegs, device="mixed")), threshold=100), crop=(40, 40))
    pipe.set_outputs(histogram(images), labels)
counts, labels = (batch.as_array() for batch in pipe.run())
assert (counts[:, :156].sum(axis=1) == 40 * 40 * 3).all() and labels.ravel().tolist() == [0] * 5 + [1] * 5
print(pipe.explain(), extend.check(histogram))
""")
    printed = python(script).stdout
    assert "barrel + solarize + crop" in printed and "histogram passes" in printed
