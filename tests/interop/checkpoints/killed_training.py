"""Trains twice: `killed_training.py FOLDER KILLS`. One run is never stopped, and the other is killed and resumed.

Each attempt is a fork of this process, which has imported torch and computed nothing.
"""

import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimizer would import it in each fork.
from torch import nn

import fatwood as fw

FOLDER, KILLS = Path(sys.argv[1]), int(sys.argv[2])
# The most steps that an attempt takes before it waits to be killed.
REACH = 6
STEPS = REACH * KILLS + 1


def train(name, report, reach=STEPS):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    noise = np.random.default_rng(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 200)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
    parts = {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, range(5, STEPS, 5), 0.98),
        "scaler": torch.amp.GradScaler("cpu", growth_interval=7),
    }
    checkpoints, start, losses = fw.Checkpoints(FOLDER / name, keep=2), 0, []
    if latest := checkpoints.load_latest():
        start, state = latest
        for key, part in parts.items():
            part.load_state_dict(state[key])
        random.setstate(state["python"]), np.random.set_state(state["numpy"]), torch.set_rng_state(state["torch"])
        noise.bit_generator.state, losses = state["noise"], state["losses"]
    os.write(1, f"{start} ".encode())

    for step in range(start + 1, STEPS + 1):
        if step > start + reach:
            signal.pause()
        os.write(report, b".")
        inputs = torch.randn(8, 3, 6, 6) * random.gauss(1, 0.1) + noise.normal()
        loss = nn.functional.cross_entropy(model(inputs), torch.from_numpy(np.random.randint(0, 200, 8)))
        optimizer.zero_grad()
        parts["scaler"].scale(loss).backward()
        parts["scaler"].step(optimizer), parts["scaler"].update(), parts["scheduler"].step()
        losses.append(loss.item())
        state = {key: part.state_dict() for key, part in parts.items()} | {"losses": losses}
        state |= {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
        (checkpoints.save_async if step % 2 else checkpoints.save)(step, state | {"noise": noise.bit_generator.state})
    checkpoints.steps()
    # Torch's own writer, so that the comparison does not rest on ours.
    torch.save(state, FOLDER / f"{name}.pt")


def attempt(name, reach=STEPS):
    """The process, and a pipe with a byte for each step that it starts."""
    steps, report = os.pipe()
    if pid := os.fork():
        os.close(report)
        return pid, os.fdopen(steps, "rb")
    try:
        train(name, report, reach)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def finish(name):
    pid, steps = attempt(name)
    with steps:
        assert os.waitpid(pid, 0)[1] == 0


torch.set_num_threads(1)
began = time.perf_counter()
finish("straight")
step_time, choices = (time.perf_counter() - began) / STEPS, random.Random(KILLS)
for _ in range(KILLS):
    pid, steps = attempt("killed", REACH)
    with steps:
        steps.read(choices.randrange(REACH))
        time.sleep(choices.uniform(0, step_time))
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
finish("killed")
