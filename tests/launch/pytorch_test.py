"""Real training under `muster run`. Start it with scripts/test-pytorch, which isolates it."""

import json
import os
import re
import signal
import tempfile
import time
import unittest

import cluster
from cluster import ETCD, MUSTER, inside, ip, output, until

TRAIN = ["examples/pytorch/train.py", "--steps", "100"]
TTL = 5
OWN_STORE = """
import os, torch, torch.distributed as dist
rank, first = int(os.environ["RANK"]), os.environ["MUSTER_GENERATION"] == "1"
assert (os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]) == ("n0", "6000")
store = dist.TCPStore("n0", 6000, is_master=rank == 0)
assert store.add(f"visits of {rank}", 1) == 1
dist.init_process_group("gloo", init_method="tcp://n0:6000", rank=rank, world_size=2)
total = torch.tensor(rank + 1)
dist.all_reduce(total)
print("total", int(total))
dist.barrier()
os._exit(7 if first and rank == 1 else 0)
"""


def setUpModule():
    cluster.start(nodes=4)


def final_loss(text):
    return float(re.findall(r"finished with test loss (\S+)", text)[-1])


class Training(cluster.Case):
    undisturbed_loss = 0.0

    @classmethod
    def setUpClass(cls):
        with tempfile.TemporaryDirectory() as folder:
            run = ["env", "GLOO_SOCKET_IFNAME=lo", MUSTER, "run", "--nproc-per-node", "3"]
            cls.undisturbed_loss = final_loss(output(*run, *TRAIN, "--checkpoint", f"{folder}/c"))
        assert cls.undisturbed_loss < 1, "the model has not learnt; it starts near 3.5"

    def setUp(self):
        super().setUp()
        self.nodes = {}
        self.master = ETCD

    def start_node(self, node, pause):
        run = [MUSTER, "run", "--rdzv-endpoint", self.master, "--rdzv-id", "j", "--nnodes", "3"]
        run += ["--max-restarts", "1", "--name", f"n{node}", "--ttl", str(TTL)]
        train = [*TRAIN, "--checkpoint", str(self.folder / "c"), "--pause", str(pause)]
        self.nodes[node] = self.spawn(node, inside(node) + run + train)

    def status(self):
        argv = ["env", f"HOME={self.folder}", MUSTER, "status", "j", "--json"]
        return json.loads(output(*argv, "--master", self.master))

    def await_checkpoint(self, generation):
        pattern = re.compile(rf"generation {generation}: node 0 .*saved", re.DOTALL)
        self.until(lambda: pattern.search(self.log(0)), f"a checkpoint in generation {generation}")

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
        time.sleep(30)
        self.assertIn("its workers are paused", self.log(0))
        self.assertNotIn("finished", self.log(0))
        self.start_etcd()
        self.expect_success(range(3))
        status = self.status()
        self.assertEqual(
            [status[k] for k in ("state", "generation", "restarts")], ["completed", 1, 0]
        )


class MastersPort(cluster.Case):
    def test_a_script_opens_it_itself_in_every_generation(self):
        (self.folder / "own.py").write_text(OWN_STORE)
        run = [MUSTER, "run", "--nnodes=2", "--master-addr=n0", "--master-port=6000"]
        nodes = [
            self.spawn(node, [*inside(node), *run, f"--node-rank={node}", self.folder / "own.py"])
            for node in range(2)
        ]
        for node, process in enumerate(nodes):
            self.assertEqual(process.wait(300), 0, self.logs())
            self.assertEqual(self.log(node).count("total 3"), 2, self.logs())


if __name__ == "__main__":
    unittest.main()
