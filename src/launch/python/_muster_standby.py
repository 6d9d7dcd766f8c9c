"""Imports a worker's libraries ahead of time, and waits until the launcher gives it a rank.

This is the worker's own command line, held up before Python has opened the script. So the script
runs as the real __main__. Where the early imports could show, the process starts again without.
"""

import _socket
import os
import re
import stat
import sys
import time

HOOK_WORKS = 86  # standby.cc has the same.
STORE_WAIT = 0.2
HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/pts")
# Libraries in C read these as they are loaded, which cannot be seen from here.
READ_ON_LOAD = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ATEN_", "PYTORCH_", "TORCH_CPP_")


class Listed(str):
    """A name from a listing by Python or PyTorch, which keep no copy of the environment."""


def import_all(modules: "list[str]") -> "set[str]":
    """Returns the variables that they have asked for, with "" if one has taken them all."""
    asked: set[str] = set()
    plain = type(os.environ)

    def get(self: object, name: str) -> str:
        if not isinstance(name, Listed):
            asked.add(name)
        return plain.__getitem__(os.environ, name)

    def names(self: object) -> object:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        package = str(frame.f_globals.get("__name__")).split(".")[0]
        if package != "torch" and package not in getattr(sys, "stdlib_module_names", ()):
            asked.add("")
        return map(Listed, plain.__iter__(os.environ))

    methods = {"__getitem__": get, "__iter__": names}
    os.environ.__class__ = type(plain.__name__, (plain,), methods)
    try:
        for module in modules:
            __import__(module)
    finally:
        os.environ.__class__ = plain
    return asked


def open_devices() -> "set[str]":
    paths = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
    found = {
        os.readlink(p) for p in paths if os.path.exists(p) and stat.S_ISCHR(os.stat(p).st_mode)
    }
    return {path for path in found if not path.startswith(HARMLESS_DEVICES)}


def script_before(libraries: "list[str]") -> str:
    """The script's text, up to where it has imported them all."""
    path = sys.argv[0]
    if path in ("-m", "-c"):
        words = command_line()
        path = os.fsdecode(words[len(words) - len(sys.argv)]).replace(".", "/") + ".py"
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        text = file.read()
    tops = {library.split(".")[0] for library in libraries}
    imports = [re.search(rf"(?m)^(import|from) {top}\b", text) for top in tops]
    return text[: max(found.start() if found else len(text) for found in imports)]


def objection(modules: "list[str]", loaded: "set[str]", asked: "set[str]", since: float) -> str:
    """Why the script would not find what it would have imported itself, if that is so."""
    start = script_before(modules)
    if re.search(r"sys\.path(\.insert|\[.*\] *=| *=)", start):
        return "the script changes sys.path before its imports; use PYTHONPATH"
    if "environ" in start or "putenv" in start:
        for quoted, keyword in re.findall(r"""['"]([A-Z]\w*)['"]|\b([A-Z]\w*)=""", start):
            name = quoted or keyword
            if name in asked or name.startswith(READ_ON_LOAD):
                return f"the script names {name} before its imports"

    folder = "." if sys.argv[0] in ("-m", "-c") else os.path.dirname(os.path.realpath(sys.argv[0]))
    for name in {name.split(".")[0] for name in loaded}:
        for own in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
            if os.path.exists(own):
                return f"the script would import {own}"

    installed = (sys.prefix, sys.base_prefix)
    for name in loaded:
        path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        # An installed package is replaced whole, so its first file stands for the rest.
        if not isinstance(path, str) or ("." in name and path.startswith(installed)):
            continue
        if os.path.isabs(path) and (not os.path.exists(path) or os.stat(path).st_ctime >= since):
            return f"{path} has changed"
    return ""


def command_line() -> "list[bytes]":
    with open("/proc/self/cmdline", "rb") as file:
        return file.read().split(b"\0")[:-1]


def connect() -> "_socket.socket":
    link = _socket.socket(_socket.AF_UNIX)
    link.settimeout(None)
    link.connect(os.environ["MUSTER_SOCKET"])
    return link


def start_again(why: str, env: "dict[str, str]") -> None:
    link = connect()
    link.sendall(f"cold {' '.join(why.split())[:1000]}\n".encode(errors="replace"))
    link.close()
    os.execve(sys.executable, command_line(), env)


def await_changes() -> "dict[str, str | None]":
    """The launcher's answer has NAME=VALUE in hexadecimal, or a bare NAME for one to remove."""
    link = connect()
    link.sendall(b"standby\n")
    answer = b""
    while not answer.endswith(b"\n"):
        answer += link.recv(1 << 16) or os._exit(1)
    link.close()
    entries = (os.fsdecode(bytes.fromhex(word)).partition("=") for word in answer.decode().split())
    return {name: value if sign else None for name, sign, value in entries}


def await_store() -> None:
    """PyTorch waits half a second for a second try, if rank 0's store is not listening yet."""
    env = os.environ
    if env["RANK"] == "0" or env["TORCHELASTIC_USE_AGENT_STORE"] == "True":
        return
    end = time.monotonic() + STORE_WAIT
    while (left := end - time.monotonic()) > 0:
        try:
            address = (env["MASTER_ADDR"], int(env["MASTER_PORT"]))
            return sys.modules["socket"].create_connection(address, left).close()
        except OSError:
            time.sleep(0.005)


def stand_by() -> None:
    wanted = os.environ.pop("MUSTER_STANDBY")
    if wanted == "?":
        os._exit(HOOK_WORKS)
    modules = [module for module in wanted.split(",") if module]
    env, before, devices, since = dict(os.environ), set(sys.modules), open_devices(), time.time()
    try:
        asked = import_all(modules)
        why = "".join(f"an import has opened {path} " for path in open_devices() - devices)
    except (Exception, SystemExit) as error:  # noqa: BLE001
        why = f"an import has failed: {error!r}"
    if why:
        start_again(why, {**env, "MUSTER_STANDBY": ""})

    for name, value in await_changes().items():
        if name in asked or "" in asked:
            why = f"{name} has changed, and is read by an import"
        for variables in (env, os.environ):
            variables.pop(name, None)
            if value is not None:
                variables[name] = value
    if modules and not why:
        why = objection(modules, set(sys.modules) - before, asked, since)
    if why:
        start_again(why, env)
    if "torch.distributed" in sys.modules and "socket" in sys.modules:
        await_store()
