"""The manual's code runs, its pictures are what that code draws, and its links lead somewhere."""

import re
import runpy
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from bench import formats
from docs import chart, reference
from headrace import Pipeline
from headrace.demo import drawn_pictures
from headrace.readers.caffe import write_encoded
from tests.support import BUILT, ROOT, encode, picture, write_database

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, ROOT / "examples" / "README.md"]


def code_of(page):
    """With all other lines blank, so that a traceback has the page's line numbers."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text())
    return "".join(part if place % 2 else "\n" * part.count("\n") for place, part in enumerate(parts))


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def assert_shown(drawn):
    ours, shown = (np.float32(Image.open(file)) for file in (drawn, ROOT / "docs" / "pictures" / drawn.name))
    assert ours.shape == shown.shape and np.abs(ours - shown).mean() < 1.5, f"copy {drawn} to docs/pictures"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The files that the pages name."""
    folder, photos = tmp_path_factory.mktemp("manual"), list(drawn_pictures(12))
    jpeg = photos[0][1]
    files = {f"train/class{label % 3}/{name}": content for name, content, label in photos}
    files |= {"train2017/0.jpg": jpeg, "depth.png": encode(picture(8, 8, 1).astype(np.uint16), "PNG")}
    files |= {"mask.png": encode(picture(8, 8, 1), "PNG")}
    layer = 'layer { type: "Data" data_param { source: "mnist" batch_size: 6000 backend: LMDB } }'
    for name, content in (files | {"lenet_train_test.prototxt": layer.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    shutil.copytree(folder / "train", folder / "val")
    write_encoded(folder / "train_lmdb", photos)
    write_database(folder / "mnist", [{"channels": 1, "height": 2, "width": 2, "data": b"1234", "label": 1}] * 100)
    formats.write_tar(folder / "train-0.tar", [("0.jpg", jpeg), ("0.cls", b"0")])
    formats.write_tfrecord(folder / "train-0.tfrecord", [formats.example({"image/encoded": jpeg})])
    formats.write_coco(folder / "instances_train2017.json", ["0.jpg"])
    (folder / "volumes").mkdir()
    np.save(folder / "volumes" / "0.npy", np.zeros((128, 128, 128), np.uint8))
    return folder


# The reference's examples are single lines, which `test_reference.py` runs.
@named([page for page in PAGES if page != reference.PAGE and code_of(page).strip()])
def test_a_pages_code_runs_and_draws_its_pictures(page, data, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(data, folder := tmp_path / "work"))
    (script := tmp_path / f"{page.stem}.py").write_text(code := code_of(page))
    for name in re.findall(r"@pipeline_def.*\ndef (\w+)", code):
        assert re.search(rf"(?<!def )\b{name}\(", code), f"the page never calls {name}"
    build = Pipeline.build
    monkeypatch.setattr(Pipeline, "build", lambda pipe: BUILT.add(pipe) or build(pipe))  # so that each is closed
    runpy.run_path(str(script), run_name="__main__")
    for name in re.findall(r"pictures/(\w+\.jpg)\)", prose_of(page)):
        assert_shown(folder / name)


@named(PAGES)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"(?m)^#+ (.*)", prose_of(target)) if anchor and target.is_file() else []
        return target.exists() and anchor in ["", *map(reference.anchor, headings)]

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"](docs/{page.name}) |" not in readme] == []


def test_the_chart_is_up_to_date():
    assert chart.CHART.read_text() == chart.chart(chart.ratios(chart.SOURCE.read_text())), "run python -m docs.chart"


def test_the_chart_takes_the_first_ratio_of_the_first_such_table():
    head = "\n\n| Recipe | Epoch | Ratio to x | Ratio | Ratio |\n|---|---|---|---|---|\n"
    rows = "| a<b | first | 9x | 3.57x (2.95-3.92) | 8x |\n| a<b | later | 9x | 12x | 8x |\n| c | first | 9x | | 8x |"
    table = chart.ratios(f"\n## Whole pipelines\n\n| Recipe |\n|---|{head}{rows}{head}| d | e | 1 | 1 | 1 |")
    assert table == {"a<b": {"first": [3.57, 2.95, 3.92], "later": [12]}}
    assert {"a<b", "3.6x", "12.0x"} <= set(ElementTree.fromstring(chart.chart(table)).itertext())
