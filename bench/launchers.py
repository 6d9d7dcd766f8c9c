"""`muster run` beside torchrun: four nodes on loopback, each with one worker that only sleeps.

Usage: unshare --map-root-user --net --pid --fork --mount-proc \\
           python3 bench/launchers.py build/muster TORCHRUN

The namespaces keep torchrun's name lookups off the network, and leave nothing running.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

NODES = 4
RUNS = 3
TTL = 10  # muster's default.
SETTLE = 2.0


@dataclass
class Worker:
    started: float
    rank: int
    pid: int
    launcher: int


class Job:
    def __init__(self, launcher: list[str], port: int, folder: str) -> None:
        self.starts = Path(folder, "starts")
        self.starts.touch()
        self.env = {**os.environ, "TMPDIR": folder}
        flags = f"--nnodes {NODES} --max-restarts 3 --rdzv-backend c10d --rdzv-id bench"
        flags += f" --rdzv-endpoint 127.0.0.1:{port} --local-addr 127.0.0.1 --no-python"
        worker = Path(folder, "worker")
        worker.write_text(f"echo $(date +%s.%N) $RANK $$ $PPID >> {self.starts}; exec sleep 600")
        self.argv = [*launcher, *flags.split(), "sh", str(worker)]
        self.nodes: list[subprocess.Popen[bytes]] = []

    def add_node(self) -> None:
        self.nodes.append(subprocess.Popen(self.argv, stderr=subprocess.DEVNULL, env=self.env))

    def workers_since(self, moment: float) -> tuple[float, list[Worker]]:
        """How long until every rank had started again, and the workers by rank."""
        while time.time() < moment + 180:
            rows = [line.split() for line in self.starts.read_text().splitlines()]
            workers = [Worker(float(row[0]), *map(int, row[1:])) for row in rows]
            latest = {worker.rank: worker for worker in workers if worker.started > moment}
            if len(latest) == NODES:
                time.sleep(SETTLE)
                ranked = [latest[rank] for rank in range(NODES)]
                return max(worker.started for worker in ranked) - moment, ranked
            time.sleep(0.1)
        raise TimeoutError(f"{self.argv[0]} did not start its workers")

    def end(self) -> None:
        for node in self.nodes:
            node.terminate()
        for node in self.nodes:
            try:
                node.wait(10)
            except subprocess.TimeoutExpired:
                node.kill()


def megabytes_besides(worker: Worker) -> float:
    """The resident memory of a worker's launcher and of that one's other children."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
        except OSError:  # It has just ended.
            continue
        pid, parent = int(fields["Pid"]), int(fields["PPid"])
        if worker.launcher in (pid, parent) and pid != worker.pid:
            total += int(fields.get("VmRSS", "0").split()[0])
    return total * 1024 / 1e6


def measure(launcher: list[str], port: int, kill_node: bool) -> dict[str, float]:
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        job = Job(launcher, port, folder)
        try:
            moment = time.time()
            for _ in range(NODES):
                job.add_node()
            figures["start"], workers = job.workers_since(moment)
            figures["memory"] = statistics.mean(map(megabytes_besides, workers))

            moment = time.time()
            os.kill(workers[-1].pid, signal.SIGKILL)
            figures["restart"], workers = job.workers_since(moment)

            if kill_node:
                job.add_node()
                time.sleep(SETTLE)
                moment = time.time()
                os.kill(workers[-1].launcher, signal.SIGKILL)
                figures["replace"], _ = job.workers_since(moment)
        finally:
            job.end()
    return figures


def main() -> int:
    if len(sys.argv) != 3 or os.getpid() != 1:
        sys.exit(__doc__)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    ours, theirs = [], []
    for run in range(RUNS):
        ours.append(measure([sys.argv[1], "run"], 29400 + run, kill_node=True))
        # torchrun acts on a dead node only once a worker fails, which these never do.
        theirs.append(measure([sys.argv[2]], 29500 + run, kill_node=False))
        print(f"load {os.getloadavg()[0]:.1f}", ours[-1], theirs[-1], file=sys.stderr)

    met = True
    for name, unit, target in (("start", "s", 20), ("memory", "MB", 8), ("restart", "s", 5)):
        muster, torchrun = (statistics.median(run[name] for run in side) for side in (ours, theirs))
        print(
            f"{name}: muster {muster:.3f} {unit}, torchrun {torchrun:.3f} {unit}, 1/{torchrun / muster:.1f} (target 1/{target})"
        )
        met &= muster * target <= torchrun
    slowest = max(run["replace"] for run in ours)
    print(f"replace a killed node: at most {slowest:.1f} s (target {TTL + 2} s)")
    return 0 if met and slowest <= TTL + 2 else 1


if __name__ == "__main__":
    sys.exit(main())
