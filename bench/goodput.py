"""How much of its time a real PyTorch job trains, under muster and under torchrun.

Run it through scripts/bench-pytorch. Each job has four nodes, on loopback.
"""

import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
MUSTER = os.environ["MUSTER"]
STORE = "etcd://127.0.0.1:2379"
TRAINER = str(Path(__file__).parent / "workers" / "ddp.py")
STEP_SECONDS, HANG_SECONDS, FAULT_GAP = 0.25, 5, 30
FAULTS = ("worker", "launcher", "hang")
MINUTES = float(os.environ.get("MUSTER_BENCH_MINUTES", "10"))
TURNS = 70


class Line(NamedTuple):
    time: float
    node: str
    pid: int
    words: list[str]


def until(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline, "the job has made no step for three minutes"
        time.sleep(0.25)
    return found


class Job:
    """`launcher` is "torchrun", or the flags for muster."""

    def __init__(self, launcher: str, step_seconds: float = STEP_SECONDS) -> None:
        self.launcher, self.step_seconds = launcher, step_seconds
        self.folder = Path(tempfile.mkdtemp(dir=os.environ["TMPDIR"]))
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}
        self.victim = ""
        self.port = random.randrange(20000, 30000)
        for _ in range(4):
            self.add_node()
        until(self.steps)
        # With a spare, torchrun's five agents keep taking each other's places after a fault.
        if launcher != "torchrun":
            self.add_node()

    def add_node(self) -> None:
        name = f"n{len(self.nodes)}"
        flags = ["--nnodes=4", "--max-restarts=1000", f"--rdzv-id={self.folder.name}"]
        trainer = [TRAINER, str(self.folder), str(self.step_seconds)]
        argv = [MUSTER, "run", f"--master={STORE}", f"--name={name}", *self.launcher.split()]
        if self.launcher == "torchrun":
            argv = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"]
            argv += [f"--rdzv-endpoint=127.0.0.1:{self.port}", "--local-addr=127.0.0.1"]
            conf = "keep_alive_interval=1,keep_alive_max_attempt=3,last_call_timeout=1"
            argv += [f"--rdzv-conf={conf},join_timeout=3600,is_host={name == 'n0'}"]
            argv += ["--monitor-interval=0.05"]
            trainer.append(str(HANG_SECONDS))  # It sees a hang only by Gloo's timeout.
        env = {**os.environ, "NODE": name, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        with open(self.folder / f"{name}.log", "wb") as log:
            self.nodes[name] = subprocess.Popen(
                argv + flags + trainer, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def trace(self, what: str) -> list[Line]:
        path = self.folder / "trace"
        rows = [row.split() for row in path.read_text().splitlines()] if path.exists() else []
        return [Line(float(t), n, int(p), w[1:]) for t, n, p, *w in rows if w[:1] == [what]]

    def steps(self) -> list[Line]:
        return self.trace("step")

    def strike(self, kind: str, chance: random.Random) -> float:
        """Returns when. The first node is spared, since it holds torchrun's store."""
        workers = [
            line for line in self.trace("start")[-4:] if line.node not in ("n0", self.victim)
        ]
        worker = chance.choice(sorted(workers, key=lambda line: line.node))
        self.victim, now = worker.node, time.monotonic()
        if kind == "hang":
            (self.folder / f"fault.{worker.node}").write_text("sleep")
        if kind == "launcher":
            self.nodes[worker.node].kill()
        # The worker of a torchrun that is killed would go on, with nobody to watch it.
        if kind == "worker" or (kind == "launcher" and self.launcher == "torchrun"):
            os.kill(worker.pid, signal.SIGKILL)
        if kind == "launcher" and self.launcher == "torchrun":
            self.add_node()
        return now

    def recover(self, kind: str, chance: random.Random) -> tuple[float, float]:
        """The seconds from a fault until the script has started again, and until its next step."""
        old = self.steps()[-1].pid
        struck = self.strike(kind, chance)
        step = until(lambda: [s for s in self.steps() if s.time > struck and s.pid != old])[0]
        if kind == "hang":
            struck = self.trace("fault")[-1].time
        if kind == "launcher" and self.launcher != "torchrun":
            self.add_node()
        print(f"{self.launcher}: {kind}: {step.time - struck:.2f} s", file=sys.stderr, flush=True)
        return self.trace("start")[-1].time - struck, step.time - struck

    def status(self) -> Any:
        argv = [MUSTER, "status", self.folder.name, "--json", f"--master={STORE}"]
        return json.loads(subprocess.check_output(argv))

    def close(self) -> None:
        for process in self.nodes.values():
            process.kill()
            process.wait()
        for line in self.trace("start")[-4:] if self.launcher == "torchrun" else []:
            os.kill(line.pid, signal.SIGKILL)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def train(
    launcher: str, faults: bool, seconds: dict[str, list[float]]
) -> tuple[dict[int, str], str]:
    """Returns the weights after each step, and the time lost. Fills in `seconds` by fault."""
    job, chance = Job(launcher), random.Random(1)
    time.sleep(15)
    began, lost = time.monotonic(), 0.0
    count = int(MINUTES * 60 / FAULT_GAP) if faults else 0
    for fault in range(count):
        time.sleep(max(began + (fault + 0.1) * FAULT_GAP - time.monotonic(), 0))
        kind = FAULTS[fault % len(FAULTS)]
        started, stepped = job.recover(kind, chance)
        lost += started
        seconds.setdefault(kind, []).append(stepped)
    time.sleep(max(began + MINUTES * 60 - time.monotonic(), 0))
    steps = [step for step in job.steps() if began <= step.time <= began + MINUTES * 60]
    reported = "" if launcher == "torchrun" else f"{job.status()['time']['lost_ms'] / 1000:.1f}"
    job.close()
    return {int(step.words[0]): step.words[1] for step in steps}, f"{lost:.1f} | {reported}"


def goodput() -> None:
    flags = f"--preload --hang-timeout={HANG_SECONDS}s"
    calm = train(flags, False, {})[0]
    seconds: dict[str, dict[str, list[float]]] = {"muster": {}, "torchrun": {}}
    print("| Run | Steps | Share | Steps with other weights | Lost, s | By `muster status`, s |")
    print(f"|---|---|---|---|---|---|\n| Undisturbed | {len(calm)} | | | | |", flush=True)
    for name, launcher in (("muster", flags), ("torchrun", "torchrun")):
        steps, lost = train(launcher, True, seconds[name])
        shared = steps.keys() & calm.keys()
        other = f"{sum(steps[step] != calm[step] for step in shared)} of {len(shared)}"
        print(
            f"| {name} | {len(steps)} | {len(steps) / len(calm):.1%} | {other} | {lost} |",
            flush=True,
        )
    print("\n| Fault | muster, s | torchrun, s | Ratio |\n|---|---|---|---|")
    for kind in FAULTS:
        ours, theirs = seconds["muster"][kind], seconds["torchrun"][kind]
        ratio = statistics.median(theirs) / statistics.median(ours)
        print(f"| {kind} | {spread(ours)} | {spread(theirs)} | 1/{ratio:.2g} |")


def watching() -> None:
    """Two jobs take turns to run, so that both meet the same machine."""
    # Launchers that are stopped again and again are late with their heartbeats.
    jobs = [Job(f"--ttl=1h --hang-timeout={limit}", step_seconds=0) for limit in ("5m", "0")]
    trees = [[line.pid for line in job.trace("start")] for job in jobs]
    for job, tree in zip(jobs, trees, strict=True):
        tree += [node.pid for node in job.nodes.values()]
    ratios = []
    for _ in range(TURNS):
        spans = []
        for running, stopped in (trees, trees[::-1]):
            for pids, number in ((stopped, signal.SIGSTOP), (running, signal.SIGCONT)):
                for pid in pids:
                    os.kill(pid, number)
            spans.append(time.monotonic() + 0.1)
            time.sleep(1.1)
        ratios.append(spans)
    watched, unwatched = (
        [sum(0 <= t - span[i] < 1 for t in times) for span in ratios]
        for i, times in enumerate([step.time for step in job.steps()] for job in jobs)
    )
    for job in jobs:
        job.close()
    error = (
        statistics.stdev(b / a for a, b in zip(watched, unwatched, strict=True))
        / len(ratios) ** 0.5
    )
    print("| Watched, ms a step | Unwatched | Ratio, with its standard error |\n|---|---|---|")
    times = [1000 / statistics.mean(counts) for counts in (watched, unwatched)]
    print(f"| {times[0]:.2f} | {times[1]:.2f} | {times[0] / times[1]:.3f} ± {error:.3f} |")


def main() -> None:
    assert os.getpid() == 1, "this leaves processes behind, so run it through its script"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["TMPDIR"] = folder
        etcd = [os.environ["MUSTER_TEST_ETCD"], "--data-dir", f"{folder}/etcd"]
        subprocess.Popen(etcd, stderr=subprocess.DEVNULL)
        parts = {part.__name__: part for part in (goodput, watching)}
        for name in [word for word in sys.argv[1:] if word != "-v"] or parts:
            parts[name]()
            print(flush=True)


if __name__ == "__main__":
    main()
