"""Hangs and blame with real PyTorch. Start it with scripts/test-hangs, which isolates it."""

import collections
import json
import os
import random
import signal
import unittest

import cluster
from cluster import ETCD, MUSTER, inside, output

SEEDS = range(*map(int, os.environ.get("MUSTER_SEEDS", "0:20").split(":")))
CAUSES = {"sigstop": "hang", "sleep": "hang", "deadlock": "hang", "early": "hang", "crash": "exit"}
CAUSES |= {"killed": "node-lost", "broken": "exit"}
START = """
import os, socket, subprocess, sys, threading, time, torch, torch.distributed as dist
def for_a_minute(work):
    end = time.monotonic() + 60
    while time.monotonic() < end: work()
def download():
    ours, theirs = socket.socketpair()
    sender = "import os, time\\nfor _ in range(30): time.sleep(2); os.write(1, bytes(99))"
    subprocess.Popen([sys.executable, "-c", sender], stdout=theirs), theirs.close()
    while ours.recv(99): pass
def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start(), thread.join()
def evaluate(): torch.randn(300, 300).inverse(), time.sleep(0.03)
def save(): torch.save(torch.randn(10000), os.environ["TMPDIR"] + "/model"), time.sleep(1)
def pause(when, what):
    if os.environ["RANK"] == "0" and when == sys.argv[1]: eval(what)
pause("start", sys.argv[2])
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
for step in range(5):
    pause(str(step), sys.argv[2])
    if step == 3 and sys.argv[1] == "all": time.sleep(60)
    model(torch.randn(4)).sum().backward()
dist.barrier()
dist.destroy_process_group()
"""
PAUSES = [
    ("3", "for_a_minute(evaluate)"),
    ("3", "on_a_thread(download)"),
    ("3", "for_a_minute(save)"),
    ("3", "subprocess.run(['sleep', '60'])"),
    ("3", "os.system('sleep 60')"),
    ("3", "download()"),
    ("3", "for_a_minute(lambda: os.path.exists('ready') or time.sleep(2))"),
    ("0", "for_a_minute(evaluate)"),
    ("start", "download()"),
    ("all", ""),
]
UNEVEN = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
while True:
    time.sleep(0.2 if dist.get_rank() == 2 else 0.1)
    dist.all_reduce(torch.ones(1))
"""
TIMER = """
import os, signal, time
from torch.distributed.elastic import timer
from torch.distributed.elastic.multiprocessing.errors import record
@record
def main():
    timer.configure(timer.FileTimerClient(os.environ["TORCHELASTIC_TIMER_FILE"], signal.SIGKILL))
    with timer.expires(after=1):
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0": time.sleep(1e6)
    time.sleep(2)
    raise ValueError("a bad batch")
main()
"""


def setUpModule():
    cluster.start(nodes=5)


class Case(cluster.Case):
    def setUp(self):
        super().setUp()
        self.start_etcd()

    def launch(self, job, node, *words):
        run = [MUSTER, "run", "--master", ETCD, "--job", job, "--name", f"n{node}"]
        env = {**self.env, "NODE": f"n{node}"}
        return self.spawn(
            f"{job}.{node}", [*inside(node), *run, "--hang-timeout=5s", *words], env=env
        )

    def status(self, job):
        return json.loads(output(MUSTER, "status", job, "--json", "--master", ETCD))


class Faults(Case):
    def start_node(self, node):
        flags = ["--nnodes=4", "--max-restarts=9", "--grace-period=2s"]
        self.nodes[f"n{node}"] = self.launch(
            self.job, node, *flags, "bench/workers/ddp.py", self.work, "0.1"
        )

    def trace(self):
        path = self.work / "trace"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def await_training(self, generation):
        def trains():
            if [line[3] for line in self.trace()[-3:]] != ["step"] * 3:
                return None
            status = self.status(self.job)
            starts = sum(line[3] == "start" for line in self.trace())
            fresh = starts > self.starts and self.trace()[-1][3] == "step"
            return fresh and status["generation"] >= generation and status

        self.until(trains, f"training in generation {generation}")
        self.starts = sum(line[3] == "start" for line in self.trace())
        return self.until(
            lambda: (s := self.status(self.job))["waiting"] + s["quarantined"] and s, "a spare"
        )

    def strike(self, kind, victim, generation):
        """Returns the last generation that it ends."""
        worker = int([line for line in self.trace() if line[1] == victim][-1][2])
        if kind == "sigstop":
            os.kill(worker, signal.SIGSTOP)
        elif kind == "killed":
            self.nodes[victim].kill()
        else:
            (self.work / f"fault.{victim}").write_text(kind)
        if kind == "early":
            output(MUSTER, "restart", self.job, "--master", ETCD)
        return generation + (kind in ("early", "broken"))

    def run_job(self, seed, verdicts):
        chance = random.Random(seed)
        self.job, self.work, self.starts = f"j{seed}", self.folder / str(seed), 0
        self.nodes: dict = {}
        self.work.mkdir()
        for node in range(5):
            self.start_node(node)
        status, suspect = self.await_training(1), ""
        for kind in chance.sample(sorted(CAUSES), 5):
            # The same node twice running would be quarantined, which "broken" is there to try.
            victim = chance.choice([p["name"] for p in status["peers"] if p["name"] != suspect])
            suspect = suspect if kind == "killed" else victim
            ended = self.strike(kind, victim, status["generation"])
            if kind == "killed":
                self.until(lambda: self.status(self.job)["generation"] > ended, "the spare")  # noqa: B023
                self.start_node(int(victim[1]))
            status = self.await_training(ended + 1)
            cause = status["cause"]
            right = [cause[k] for k in ("node", "kind", "generation")] == [
                victim,
                CAUSES[kind],
                ended,
            ]
            verdict = "right" if right else "unknown" if cause["kind"] == "unknown" else "wrong"
            verdicts[verdict] += 1
            print(f"seed {seed}, {kind} on {victim}: {verdict}: {cause['message']}", flush=True)
            if not right:
                print(output(MUSTER, "status", self.job, "--master", ETCD), flush=True)
            if kind == "broken" and right:
                self.assertEqual(status["quarantined"], [victim])
            (self.work / f"fault.{victim}").unlink(missing_ok=True)
            for name in status["quarantined"]:
                output(MUSTER, "admit", self.job, name, "--master", ETCD)
        (self.work / "stop").touch()
        for process in self.nodes.values():
            self.assertEqual(process.wait(120), 0, self.logs())
        for log in self.folder.glob("j*.log"):
            log.unlink()

    def test_the_right_node_is_named(self):
        verdicts: collections.Counter = collections.Counter()
        for seed in SEEDS:
            self.run_job(seed, verdicts)
        print(dict(verdicts))
        self.assertEqual(verdicts["wrong"], 0)
        self.assertGreaterEqual(verdicts["right"], 0.98 * verdicts.total())


class Healthy(Case):
    def test_long_pauses_cause_no_restart(self):
        (self.folder / "t.py").write_text(START)
        jobs = {}
        for number, pause in enumerate(PAUSES):
            job = f"j{number}"
            jobs[job] = [
                self.launch(job, n, "--nnodes=2", self.folder / "t.py", *pause) for n in (0, 1)
            ]
            # One after another, so that the machine is not too busy to show who is idle.
            self.until(lambda: "generation 1" in self.log(f"{job}.1"), "the job")  # noqa: B023
            if pause[0] != "all":
                self.until(lambda: self.status(job)["activity"], "a wait to be seen")  # noqa: B023
        for job, nodes in jobs.items():
            self.assertEqual([node.wait(300) for node in nodes], [0, 0], self.log(f"{job}.0"))
            self.assertEqual(self.status(job)["generation"], 1, self.log(f"{job}.0"))

    def test_a_straggler_is_named(self):
        (self.folder / "t.py").write_text(UNEVEN)
        for node in range(3):
            self.launch("j", node, "--nnodes=3", self.folder / "t.py")
        self.until(lambda: "straggling" in self.log("j.2"), "the straggler's own word")
        slow = self.until(
            lambda: [one for one in self.status("j")["activity"] if one["kind"] == "straggling"],
            "status",
        )
        self.assertEqual([slow[0]["rank"], self.status("j")["generation"]], [2, 1])


class Torchelastic(Case):
    def test_its_timer_and_its_error_file(self):
        (self.folder / "t.py").write_text(TIMER)
        self.env["TORCHELASTIC_ENABLE_FILE_TIMER"] = "1"
        self.assertNotEqual(
            self.launch("j", 0, "--max-restarts=1", self.folder / "t.py").wait(120), 0
        )
        status = self.status("j")
        self.assertTrue(status["first_failure"]["hung"], self.logs())
        self.assertIn("ValueError: a bad batch", status["last_failure"]["detail"])


if __name__ == "__main__":
    unittest.main()
