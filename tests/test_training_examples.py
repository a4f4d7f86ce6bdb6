"""The programs in examples/, at a small size and in this process."""

import importlib
import math
import re
from functools import partial

import pytest
import torch

from tests.support import ROOT

SMALL = ["--size", "32", "--batch-size", "5"]


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs one on a little drawn data, and gives the last number of each line that it prints."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    drawn = importlib.import_module("drawn")
    monkeypatch.setattr(drawn, "class_folders", partial(drawn.class_folders, 10, 7))
    monkeypatch.setattr(drawn, "coco_files", partial(drawn.coco_files, 10))

    def run(name, *arguments):
        importlib.import_module(name).main(list(map(str, arguments)))
        return list(map(float, re.findall(r"(?:loss|accuracy) (\S+)\n", capsys.readouterr().out)))

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More only spin, at these sizes.
    yield run
    torch.set_num_threads(threads)


def test_lenet_learns_digits_that_it_has_not_seen(example):
    before, *_, after = example("mnist", "--counts", 1000, 200)
    assert before < 0.25 and after > 0.8


@pytest.mark.parametrize(
    ("name", "needs", "arguments"),
    [("ssd", "torchvision", []), ("multi_crop", "torchvision", ["--small-views", 1]), ("paddle_resnet", "paddle", [])],
)
def test_an_example_trains(example, name, needs, arguments):
    pytest.importorskip(needs)
    (loss,) = example(name, *SMALL, *arguments, "--epochs", 1)
    assert math.isfinite(loss) and loss > 0


def test_imagenet_under_ddp_resumes_to_the_same_weights(example, monkeypatch, tmp_path):
    models = pytest.importorskip("torchvision").models
    thin = lambda _, num_classes: torch.nn.Sequential(
        *list(models.resnet18().children())[:4], torch.nn.Flatten(), torch.nn.Linear(64 * 8 * 8, num_classes)
    )
    imagenet = importlib.import_module("imagenet")
    monkeypatch.setattr(models, "get_model", thin)
    run = lambda name: example("imagenet", *SMALL, "--save-every", 1, "--checkpoint", tmp_path / name)
    with monkeypatch.context() as ranks:
        for name, value in {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}.items():
            ranks.setenv(name, str(value))
        scores = run("whole")

    def save_and_stop(*arguments, save=imagenet.save):
        save(*arguments)
        raise InterruptedError

    with monkeypatch.context() as stopping:  # In mid-epoch, after an epoch's last step, and after its end.
        stopping.setattr(imagenet, "save", save_and_stop)
        for _ in range(4):
            with pytest.raises(InterruptedError):
                run("resumed")
    assert len(scores) == 2 and run("resumed") == scores[1:]
    whole, resumed = (torch.load(tmp_path / name)["model"] for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole)
