"""Python runs this first in each process of a worker, since its folder leads PYTHONPATH."""

import os
import sys


def run_hidden_module() -> None:
    """Another sitecustomize may lie later on the path."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)


def is_standby() -> bool:
    """Only the worker's own process is, and no other Python that a wrapper runs before it."""
    if "MUSTER_STANDBY" not in os.environ:
        return False
    try:
        with open(f"/proc/{os.getppid()}/comm") as parent:
            return parent.read() == "guard\n"
    except OSError:
        os._exit(1)


try:
    import _muster_probe  # It is there only if hangs are watched for.

    _muster_probe.watch(os.environ["MUSTER_SOCKET"])
except Exception:  # noqa: BLE001, S110  The script must not notice.
    pass

if not is_standby():
    run_hidden_module()
else:
    # Python goes on after an error in here, and would run the script before its time.
    try:
        import _muster_standby

        run_hidden_module()
        _muster_standby.stand_by()
    except BaseException as error:  # noqa: BLE001
        print(f"a standby has failed: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
