"""Real training under `muster run`. Start it with scripts/test-pytorch, which isolates it."""

import json
import os
import re
import signal
import site
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

MUSTER = str(Path("build/muster").resolve())
TRAIN = ["examples/pytorch/train.py", "--steps", "100"]
BRIDGE = "10.77.0.254"
ETCD = f"etcd://{BRIDGE}:2379"
TTL = 5
NAMESPACES: list[subprocess.Popen[bytes]] = []


def output(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout


def ip(line, prefix=()):
    output(*prefix, "ip", *line.split())


def inside(node):
    return ["nsenter", "--net", "--target", str(NAMESPACES[node].pid)]


def until(condition, what):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return found


def add_node(node):
    holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
    NAMESPACES.append(holder)
    ours = os.readlink("/proc/self/ns/net")
    until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours, "a namespace")
    ip(f"link add port{node} type veth peer name eth0 netns {holder.pid}")
    ip(f"link set port{node} master switch up")
    for line in ("link set lo up", "link set eth0 up", f"addr add 10.77.0.{node + 1}/24 dev eth0"):
        ip(line, inside(node))


def setUpModule():
    assert os.getpid() == 1, "this changes the network, so run it with scripts/test-pytorch"
    ip("link set lo up")
    ip("link add switch type bridge")
    ip(f"addr add {BRIDGE}/24 dev switch")
    ip("link set switch up")
    for node in range(4):
        add_node(node)


def final_loss(text):
    return float(re.findall(r"finished with test loss (\S+)", text)[-1])


class Training(unittest.TestCase):
    undisturbed_loss = 0.0

    @classmethod
    def setUpClass(cls):
        with tempfile.TemporaryDirectory() as folder:
            run = ["env", "GLOO_SOCKET_IFNAME=lo", MUSTER, "run", "--nproc-per-node", "3"]
            cls.undisturbed_loss = final_loss(output(*run, *TRAIN, "--checkpoint", f"{folder}/c"))
        assert cls.undisturbed_loss < 1, "the model has not learnt; it starts near 3.5"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.nodes = {}
        self.master = ETCD

    def spawn(self, name, argv):
        env = {**os.environ, "GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        env.update(TMPDIR=str(self.folder), HOME=str(self.folder))
        env["PYTHONUSERBASE"] = site.getuserbase()  # PyTorch may be in the real home folder.
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(argv, stdout=log, stderr=log, env=env)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def start_etcd(self):
        url = f"http://{BRIDGE}:2379"
        flags = ["--data-dir", self.folder / "etcd", "--listen-peer-urls", "http://127.0.0.1:2380"]
        flags += ["--listen-client-urls", url, "--advertise-client-urls", url]
        return self.spawn("etcd", [os.environ["MUSTER_TEST_ETCD"], *flags])

    def start_node(self, node, pause):
        run = [MUSTER, "run", "--rdzv-endpoint", self.master, "--rdzv-id", "j", "--nnodes", "3"]
        run += ["--max-restarts", "1", "--name", f"n{node}", "--ttl", str(TTL)]
        train = [*TRAIN, "--checkpoint", str(self.folder / "c"), "--pause", str(pause)]
        self.nodes[node] = self.spawn(node, inside(node) + run + train)

    def log(self, node):
        return (self.folder / f"{node}.log").read_text()

    def status(self):
        argv = ["env", f"HOME={self.folder}", MUSTER, "status", "j", "--json"]
        return json.loads(output(*argv, "--master", self.master))

    def await_checkpoint(self, generation):
        pattern = re.compile(rf"generation {generation}: node 0 .*saved", re.DOTALL)
        try:
            until(lambda: pattern.search(self.log(0)), f"a checkpoint in generation {generation}")
        except AssertionError as error:
            self.fail("\n".join([str(error), *map(self.log, self.nodes)]))

    def expect_success(self, nodes):
        for node in nodes:
            self.assertEqual(self.nodes[node].wait(300), 0, self.log(node))
            self.assertAlmostEqual(final_loss(self.log(node)), self.undisturbed_loss, places=4)

    def survive_faults(self):
        for node in range(3):
            self.start_node(node, pause=0.2)
        self.await_checkpoint(1)
        self.start_node(3, pause=0.2)
        until(lambda: self.status()["waiting"] == ["n3"], "the spare")

        os.kill(int(re.findall(r"process (\d+) of 3", self.log(1))[-1]), signal.SIGKILL)
        self.await_checkpoint(2)

        self.nodes[1].kill()
        self.await_checkpoint(3)
        self.assertEqual([peer["name"] for peer in self.status()["peers"]], ["n0", "n3", "n2"])

        ip("link set port2 nomaster")
        until(lambda: self.status()["state"] == "pending", "the node to be missed")
        ip("link set port2 master switch")
        self.await_checkpoint(4)
        self.assertEqual(self.status()["restarts"], 1)  # Only the worker's death cost one.

        self.expect_success([0, 2, 3])
        resumed = [int(step) for step in re.findall(r"resumes after step (\d+)", self.log(0))]
        self.assertEqual(len(set(resumed)), 4, resumed)

    def test_faults_on_etcd(self):
        self.start_etcd()
        self.survive_faults()

    def test_faults_on_the_embedded_master(self):
        self.master = "10.77.0.1:29400"
        self.survive_faults()

    def test_etcd_is_down_for_30_seconds(self):
        etcd = self.start_etcd()
        for node in range(3):
            self.start_node(node, pause=0.5)
        self.await_checkpoint(1)
        etcd.kill()
        before = self.log(0).count("saved")
        time.sleep(30)
        self.assertGreater(self.log(0).count("saved"), before + 1)
        self.assertNotIn("finished", self.log(0))
        self.start_etcd()
        self.expect_success(range(3))
        status = self.status()
        self.assertEqual(
            [status[k] for k in ("state", "generation", "restarts")], ["completed", 1, 0]
        )


@unittest.skipUnless(os.environ.get("TORCHRUN"), "TORCHRUN is not set")
class Variables(unittest.TestCase):
    def workers_of(self, launcher):
        """Two nodes, of two workers and one. Returns what each worker has more than its launcher."""
        folder = self.enterContext(tempfile.TemporaryDirectory())
        flags = "--nnodes 2 --master-addr 127.0.0.1 --master-port 29511 --local-addr 127.0.0.1"
        flags += " --rdzv-id j --max-restarts 2 --role trainer --no-python"
        worker = ["sh", "-c", f"env -0 > {folder}/$RANK"]
        nodes = [
            subprocess.Popen(
                [
                    *launcher,
                    *f"{flags} --node-rank {rank} --nproc-per-node {2 - rank}".split(),
                    *worker,
                ],
                stderr=subprocess.DEVNULL,
            )
            for rank in range(2)
        ]
        self.assertEqual([node.wait(300) for node in nodes], [0, 0])
        found = []
        for rank in range(3):
            entries = Path(folder, str(rank)).read_text().split("\0")[:-1]
            pairs = (entry.split("=", 1) for entry in entries)
            found.append({name: value for name, value in pairs if os.environ.get(name) != value})
        return found

    def test_workers_see_what_they_see_under_torchrun(self):
        differ = {
            "MASTER_PORT",  # Any free one.
            "TORCHELASTIC_ERROR_FILE",  # Any path.
            "TORCHELASTIC_USE_AGENT_STORE",  # muster hosts no TCPStore, so worker 0 does.
        }
        for theirs, ours in zip(
            self.workers_of([os.environ["TORCHRUN"]]), self.workers_of([MUSTER, "run"]), strict=True
        ):
            self.assertLessEqual(differ, ours.keys())
            expected = {name: value for name, value in theirs.items() if name not in differ}
            self.assertGreaterEqual(len(expected), 14)
            self.assertEqual({name: ours.get(name) for name in expected}, expected)


if __name__ == "__main__":
    unittest.main()
