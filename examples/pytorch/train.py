"""Data-parallel training that resumes from its last checkpoint. It knows nothing of its launcher.

torchrun   --nproc-per-node 2 train.py --checkpoint /tmp/model.pt
muster run --nproc-per-node 2 train.py --checkpoint /tmp/model.pt
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def batch(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The same on every visit, so that a restart does not change the result."""
    generator = torch.Generator().manual_seed(step * 65536 + rank)
    inputs = torch.randn(64, 8, generator=generator)
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def save(state: dict[str, object], path: Path) -> None:
    """A worker may be killed at any moment, so the file is replaced whole."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    torch.save(state, partial)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--checkpoint", type=Path, required=True, help="on a shared file system")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds after each step")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02, momentum=0.9)
    done = 0
    if args.checkpoint.exists():
        state = torch.load(args.checkpoint)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    model = DistributedDataParallel(network)
    print(f"process {os.getpid()} of {dist.get_world_size()} resumes after step {done}")

    for step in range(done + 1, args.steps + 1):
        inputs, targets = batch(step, rank)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if rank == 0 and step % 5 == 0:
            parts = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            save({**parts, "step": step}, args.checkpoint)
            print(f"step {step}, loss {loss.item():.4f}, saved")
        time.sleep(args.pause)

    inputs, targets = batch(0, 0)
    print(f"finished with test loss {torch.nn.functional.mse_loss(network(inputs), targets):.6f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
