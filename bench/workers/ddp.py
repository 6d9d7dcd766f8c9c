"""DistributedDataParallel training that knows nothing of its launcher, and breaks on request.

Usage: ddp.py FOLDER SECONDS_OF_A_STEP [GLOO_TIMEOUT]

It trains until FOLDER/stop exists. A word in FOLDER/fault.$NODE makes that node's worker fail in
that way. Each worker appends "TIME NODE PID WHAT" to FOLDER/trace.
"""

import ctypes
import datetime
import hashlib
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FOLDER, NODE = Path(sys.argv[1]), os.environ["NODE"]
FAULT = FOLDER / f"fault.{NODE}"


def trace(what: str) -> None:
    with open(FOLDER / "trace", "a") as file:
        file.write(f"{time.monotonic()} {NODE} {os.getpid()} {what}\n")


def fail_if_asked(*kinds: str) -> None:
    kind = FAULT.read_text() if FAULT.exists() else ""
    if kind not in kinds:
        return
    trace(f"fault {kind}")
    if kind != "broken":
        FAULT.unlink()
    if kind in ("crash", "broken"):
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    if kind == "deadlock":  # PyDLL keeps Python's lock during a call.
        mutex = ctypes.create_string_buffer(64)
        while True:
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    time.sleep(1e6)


def main() -> None:
    trace("start")
    fail_if_asked("early")
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    step, checkpoint = 0, FOLDER / "checkpoint"
    if checkpoint.exists():
        step, weights = torch.load(checkpoint)
        network.load_state_dict(weights)
    # With fixed buckets the sums are made in the same order after a restart, and so come out alike.
    model = DistributedDataParallel(network, find_unused_parameters=True)
    if len(sys.argv) > 3:
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=float(sys.argv[3])))

    stop = torch.zeros(1)
    while not stop:
        fail_if_asked("crash", "broken", "sleep", "deadlock")
        step += 1
        inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(step * 64 + rank))
        optimizer.zero_grad()
        (model(inputs) - inputs.sin().sum(dim=1, keepdim=True)).square().mean().backward()
        optimizer.step()
        if rank == 0:
            numbers = torch.nn.utils.parameters_to_vector(network.parameters()).tolist()
            trace(f"step {step} {hashlib.sha256(repr(numbers).encode()).hexdigest()[:16]}")
            torch.save((step, network.state_dict()), FOLDER / "partial")
            (FOLDER / "partial").replace(checkpoint)
        stop[0] = (FOLDER / "stop").exists()
        dist.all_reduce(stop)
        time.sleep(float(sys.argv[2]))  # It stands for the time on a GPU.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
