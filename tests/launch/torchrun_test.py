"""Compares `muster run` with torchrun. Start it with scripts/test-torchrun, which isolates it."""

import json
import re
import socket
import sys
import unittest
from pathlib import Path

import cluster

WORKER = """
import json, os, socket
with open(f"{os.environ['REPORTS']}/{os.environ['RANK']}", "x") as report:
    json.dump({**os.environ, "node": socket.gethostname()}, report)
"""
SCHEDULERS = """
batch() {
  export SLURM_JOB_ID=41 SLURM_NNODES=4 SLURM_JOB_NODELIST='n[0-3]' SLURM_NODEID=0 SLURM_LOCALID=0
  export SLURMD_NODENAME=n$I
}
step() {
  batch
  export SLURM_STEP_NUM_NODES=$1 SLURM_STEP_NODELIST=$2 SLURM_STEP_ID=$3 SLURM_NODEID=$4
}
pod() {
  export KUBERNETES_SERVICE_HOST=api POD_NAMESPACE=team HOSTNAME=$1-$2 JOB_COMPLETION_INDEX=$2
}
"""
SAME = """RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_WORLD_SIZE ROLE_NAME
    OMP_NUM_THREADS TORCHELASTIC_RESTART_COUNT TORCH_NCCL_ASYNC_ERROR_HANDLING node"""
FIRST_FREE_PORT = 32768


def setUpModule():
    cluster.start(nodes=3)


def told(env, static):
    """What must not depend on the launcher."""
    found = {name: env.get(name) for name in SAME.split()}
    found["id"] = re.sub(r"^[0-9a-f-]{36}$", "a UUID", env["TORCHELASTIC_RUN_ID"])
    found["master"] = env["MASTER_ADDR"], int(env["MASTER_PORT"])
    if not static:  # Any address of that node will do, and any free port.
        host = socket.gethostbyname(env["MASTER_ADDR"])
        found["master"] = cluster.NAMES[env["node"]] if host == "127.0.0.1" else host
    return found


class Lines(cluster.Case):
    def workers_of(self, name, launcher, nodes, line):
        reports = self.folder / name
        reports.mkdir()
        (self.folder / "w.py").write_text(WORKER)
        env = {**self.env, "RUN": launcher, "REPORTS": str(reports)}
        del env["OMP_NUM_THREADS"]
        processes = []
        for node in range(nodes):
            argv = [*cluster.inside(node), "bash", "-c", SCHEDULERS + line]
            options = {"env": {**env, "I": str(node)}, "cwd": self.folder}
            processes.append(self.spawn(f"{name}{node}", argv, **options))
        for process in processes:
            self.assertEqual(process.wait(200), 0, self.logs())
        workers = [json.loads(path.read_text()) for path in sorted(reports.iterdir())]
        self.assertEqual(len(workers), int(workers[0]["WORLD_SIZE"]))
        self.assertEqual(len({worker["MASTER_PORT"] for worker in workers}), 1)
        return workers

    def compare(self, nodes, line):
        ours = self.workers_of("muster", "muster run", nodes, line)
        torchrun = f"{sys.executable} -m torch.distributed.run"
        theirs = self.workers_of("torchrun", torchrun, nodes, line)
        static = int(theirs[0]["MASTER_PORT"]) < FIRST_FREE_PORT
        self.maxDiff = None
        self.assertEqual([told(w, static) for w in ours], [told(w, static) for w in theirs], line)


def add_cases():
    text = Path(__file__).with_name("launch_lines.txt").read_text()
    for number, (nodes, line) in enumerate(re.findall(r"^(\d) (.*)", text, re.MULTILINE), 1):
        setattr(Lines, f"test_line_{number:02}", lambda s, n=int(nodes), x=line: s.compare(n, x))


if __name__ == "__main__":
    add_cases()
    unittest.main()
