"""Lets the launcher see where a Python process of a worker stands.

It needs only the standard library and the worker's own PyTorch. Whatever goes wrong in here, the
script must run as it would without it.
"""

import _thread
import os
import sys
import time

STACK_SIGNAL = 61  # worker_watch.cc has the same.
WAITS_FOR_PEERS = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
# Waiting for a child process or a person looks idle, but is no hang.
EXCUSED = ("/subprocess.py", "/popen_fork.py", "/pdb.py", "/bdb.py")


class Probe:
    """Tells the launcher, four times a second, whether this process waits for its peers."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.main_thread = _thread.get_ident()
        self.in_use = _thread.allocate_lock()
        self.started = False
        self.calls = 0
        self.call = 0
        self.counts: list[tuple[int, int]] = []
        self.pending = ""
        self.samples_to_wait = 0

    def find_spec(self, name: str, *_: object) -> None:
        """As an import hook that finds nothing. Other programs get no thread."""
        if name == "torch.distributed" and not self.started:
            self.started = True
            try:
                import atexit

                # A thread that is inside PyTorch when Python shuts down aborts the process.
                atexit.register(self.stop, os.getpid())
                _thread.start_new_thread(self.run, ())
            except RuntimeError:
                pass

    def stop(self, owner: int) -> None:
        if os.getpid() == owner:
            self.in_use.acquire(timeout=1)

    def run(self) -> None:
        try:
            import _socket

            link = None
            while True:
                # At random, so that it does not fall into step with the training loop.
                time.sleep(0.15 + os.urandom(1)[0] / 1275)
                with self.in_use:
                    line = self.sample(link is not None)
                if line and link is None:
                    link = _socket.socket(_socket.AF_UNIX)
                    link.settimeout(None)
                    link.connect(self.path)
                if link is not None:
                    link.sendall(line.encode(errors="replace"), _socket.MSG_NOSIGNAL)
        except Exception:  # noqa: BLE001, S110  The script must not notice.
            pass

    def sample(self, has_spoken: bool) -> str:
        """Nothing in a process that has no peers, such as a data loader."""
        state, name, call = "running", "", 0
        frame = sys._current_frames().get(self.main_thread)
        joins = frame is not None and frame.f_code.co_filename.endswith("/threading.py")
        while frame is not None:
            code = frame.f_code
            if code.co_filename.endswith(EXCUSED):
                state = "excused"
            elif code.co_filename.endswith(WAITS_FOR_PEERS) and code.co_name != "<module>":
                name, call = code.co_name, id(frame)
            elif code.co_name == "<module>" and "/torch/" in code.co_filename:
                return ""  # It is still being imported.
            frame = frame.f_back
        c10d = sys.modules.get("torch.distributed.distributed_c10d")
        if not (has_spoken or name or (c10d and c10d.is_initialized())):
            return ""
        completed, pending = self.collectives()
        if not pending and call != self.call:
            self.calls += 1
        self.call = call
        if state == "running" and (pending or name):
            state = "waiting"
        elif state == "running" and joins:
            # The work is on other threads, such as a download, so their wake-ups count too.
            threads = sys.modules["threading"].enumerate()
            state, name = "joining", ",".join(str(thread.native_id) for thread in threads)
        return f"probe {(completed + self.calls) % 2**30} {state} {pending or name}\n"

    def collectives(self) -> "tuple[int, str]":
        """How many have completed, and the one that has not, by PyTorch's flight recorder."""
        module = sys.modules.get("torch._C._distributed_c10d")
        json = sys.modules.get("json")
        dumps = [getattr(module, name) for name in RECORDERS if hasattr(module, name)]
        if json is None:
            return 0, ""
        counts = [
            (int(group["last_enqueued_collective"]), int(group["last_completed_collective"]))
            for dump in dumps
            for group in json.loads(dump(False, False)).get("pg_status", {}).values()
        ]
        if counts != self.counts:
            behind = any(enqueued > max(done, 0) for enqueued, done in counts)
            self.counts, self.pending = counts, "a collective" if behind else ""
            self.samples_to_wait = 4 if behind else 20
        # Collectives may complete out of order, so the counts can be wrong either way. The whole
        # record is right but slow, and is read once when they have stood still.
        self.samples_to_wait -= 1
        if self.samples_to_wait == 0:
            entries = [
                e for dump in dumps for e in json.loads(dump(True, False)).get("entries", [])
            ]
            names = [entry["profiling_name"] for entry in entries if not entry.get("retired", True)]
            self.pending = names[0] if names else ""
        return sum(max(done, 0) for _, done in counts), self.pending


def watch(path: str) -> None:
    import faulthandler

    stack = os.open(path + ".stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(STACK_SIGNAL, stack, all_threads=False)
    sys.meta_path.insert(0, Probe(path))  # type: ignore[arg-type]
