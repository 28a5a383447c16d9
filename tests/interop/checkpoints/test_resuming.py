import subprocess
import sys
from pathlib import Path

import torch

from support import assert_same_tree
from support.faults import files, rounds


def test_a_training_that_is_killed_at_random_moments_ends_like_one_that_is_not(tmp_path):
    kills, script = rounds(10, 300), Path(__file__).with_name("killed_training.py")
    # A damaged step would make the resumption warn.
    command = [sys.executable, "-W", "error:step:UserWarning", script, tmp_path, str(kills)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, check=False)
    assert done.returncode == 0, done.stderr
    assert len(set(done.stdout.split())) > kills // 4, "the run hardly ever resumed"
    killed, straight = (torch.load(tmp_path / f"{name}.pt", weights_only=False) for name in ("killed", "straight"))
    assert_same_tree(killed, straight)
    assert files(tmp_path / "killed") == files(tmp_path / "straight")
