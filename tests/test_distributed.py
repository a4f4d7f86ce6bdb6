import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from headrace import distributed
from tests.numbered import write_numbered
from tests.support import ROOT


def torchrun(ranks, *arguments, script="ddp_script"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    meeting = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    command += ["-m", f"tests.{script}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | loopback, capture_output=True, text=True, timeout=600)


def test_ddp_on_three_ranks_is_killed_and_resumes_on_two(tmp_path):
    """28 records are shards of 9, 9 and 10, and the 19 left after a step are 9 and 10: uneven by a batch each time."""
    database = write_numbered(tmp_path / "data", 28)

    def seen(pattern):
        return [list(map(int, file.read_text().split())) for file in sorted(tmp_path.glob(f"seen-{pattern}"))]

    killed = torchrun(3, database, tmp_path, 0)
    assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr
    assert list(map(len, seen("0-3-*"))) == [9, 9, 10] and list(map(len, seen("1-3-*"))) == [3, 3, 3]
    resumed = torchrun(2, database, tmp_path, -1)
    assert not resumed.returncode, resumed.stderr
    assert list(map(len, seen("1-2-*"))) == [9, 10]
    for epoch in range(2):
        assert sorted(label for shard in seen(f"{epoch}-*") for label in shard) == list(range(28))
    assert (tmp_path / "weights-0").read_text() == (tmp_path / "weights-1").read_text()


def test_the_placement_with_no_process_group(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    here = distributed.placement()
    assert (here.shard, here.device_id, here.device.type) == ({"shard_id": 0, "num_shards": 1}, None, "cpu")
    for name, value in {"RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    for visible, device_id in [(4, 2), (1, 0)]:
        monkeypatch.setattr(torch.cuda, "device_count", lambda visible=visible: visible)
        assert distributed.placement() == distributed.Placement(6, 8, device_id)


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_checkpoint_resumes_the_loader_exactly(tmp_path, monkeypatch):
    lightning = pytest.importorskip("lightning")
    from tests.lightning_script import fit

    database = write_numbered(tmp_path / "data", 8)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning keeps its seed there.
    straight = fit(database, tmp_path, seed=7)
    assert [epoch for epoch, _ in straight] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    # From the end of an epoch, Lightning gives the loader the epoch's number and not its state, so a seed is needed.
    for name, seed in {"step-1": None, "step-3": None, "step-5": None, "epoch-3": 7, "epoch-6": 7}.items():
        assert fit(database, tmp_path, name, seed) == straight[int(name[-1]) :], name
    with torch.random.fork_rng(devices=[]):
        lightning.seed_everything(3)
        straight = fit(database, tmp_path / "unseeded")
        lightning.seed_everything(3)
        assert fit(database, tmp_path / "unseeded", "epoch-3") == straight[3:]


def test_lightning_on_two_ranks_resumes_from_rank_0s_state_with_torchs_seed_alone(tmp_path):
    pytest.importorskip("lightning")
    result = torchrun(2, write_numbered(tmp_path / "data", 17), tmp_path, script="lightning_script")
    assert not result.returncode, result.stderr
    runs = [json.loads((tmp_path / f"seen-{rank}").read_text()) for rank in range(2)]
    for straight, from_step, from_epoch in runs:
        assert (len(straight), from_step, from_epoch) == (9, straight[4:], straight[3:])
    assert {label for own in runs for _, (labels, _) in own[0][:3] for label in labels} == set(range(17))
