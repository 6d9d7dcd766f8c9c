"""Nodes on one machine: each has a network and a host name of its own, on one bridge."""

import os
import site
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

MUSTER = os.environ["MUSTER"]
BRIDGE = "10.77.0.254"
ETCD = f"etcd://{BRIDGE}:2379"
HOLDERS: list[subprocess.Popen[bytes]] = []
NAMES = {"localhost": "127.0.0.1", "head": BRIDGE}


def output(*argv, **options):
    done = subprocess.run(
        argv, check=True, stdout=subprocess.PIPE, text=True, timeout=300, **options
    )
    return done.stdout


def ip(line, prefix=()):
    output(*prefix, "ip", *line.split())


def until(condition, what):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.2)
    return found


def address(node):
    return f"10.77.0.{node + 1}"


def inside(node):
    return ["nsenter", "--net", "--uts", "--target", str(HOLDERS[node].pid)]


def add_name(name, where):
    NAMES[name] = where
    with open("/etc/hosts", "r+") as hosts:  # Never empty, since nodes may be reading it.
        hosts.write("".join(f"{NAMES[name]:16}{name}\n" for name in NAMES))


def add_node(name):
    node = len(HOLDERS)
    holder = subprocess.Popen(["unshare", "--net", "--uts", "sleep", "infinity"])
    HOLDERS.append(holder)
    until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", "a namespace")
    ip(f"link add port{node} type veth peer name eth0 netns {holder.pid}")
    ip(f"link set port{node} master switch up")
    for line in ("link set lo up", "link set eth0 up", f"addr add {address(node)}/24 dev eth0"):
        ip(line, inside(node))
    output(*inside(node), "hostname", name)
    add_name(name, address(node))
    return node


def start(nodes):
    """Makes the bridge, which is the host "head", and the nodes n0, n1 and so on."""
    assert os.getpid() == 1, "this changes the network, so run it through its script"
    with tempfile.NamedTemporaryFile() as hosts:
        output("mount", "--bind", hosts.name, "/etc/hosts")
    output("hostname", "head")
    add_name("head", BRIDGE)
    ip("link set lo up")
    # A bridge otherwise takes its address from a port, and changes it as ports come.
    ip("link add switch address 02:00:00:00:00:01 type bridge")
    ip(f"addr add {BRIDGE}/24 dev switch")
    ip("link set switch up")
    for node in range(nodes):
        add_node(f"n{node}")
    os.environ["PATH"] = f"{Path(MUSTER).parent}:{os.environ['PATH']}"
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # Tests change HOME.


class Case(unittest.TestCase):
    """Has a folder, which is also the home folder of what it spawns."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {**os.environ, "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        self.env["OMP_NUM_THREADS"] = "1"

    def spawn(self, name, argv, **options):
        with open(self.folder / f"{name}.log", "ab") as log:
            options = {"env": self.env, "stdin": subprocess.DEVNULL, **options}
            process = subprocess.Popen(argv, stdout=log, stderr=log, **options)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def logs(self):
        paths = sorted(path for path in self.folder.glob("*.log") if path.name != "etcd.log")
        return "".join(f"\n--- {path.name}\n{path.read_text()[-4000:]}" for path in paths)

    def until(self, condition, what):
        try:
            return until(condition, what)
        except AssertionError as error:
            self.fail(f"{error}{self.logs()}")

    def start_etcd(self):
        url = f"http://{BRIDGE}:2379"
        flags = ["--data-dir", self.folder / "etcd", "--listen-peer-urls", "http://127.0.0.1:2380"]
        flags += ["--listen-client-urls", url, "--advertise-client-urls", url]
        return self.spawn("etcd", [os.environ["MUSTER_TEST_ETCD"], *flags])
