"""Usage: paddle_join.py HOST:PORT NODES IDLE

Joins NODES nodes by the steps of Paddle's launcher while IDLE connections say nothing, and prints
each node's rank.
"""

import http.client
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def ask(master: str, method: str, target: str, body: str | None = None) -> dict[str, str]:
    connection = http.client.HTTPConnection(master, timeout=20)
    connection.request(method, target, body)
    response = connection.getresponse()
    text = response.read()
    connection.close()
    assert response.status == 200, (method, target, response.status, text)
    found: dict[str, str] = json.loads(text) if text else {}
    return found


def join(master: str, nodes: int, node: int) -> int:
    assert ask(master, "GET", "/healthy") == {"/healthy": "ok"}
    name = chr(ord("z") - node) * 6
    value = json.dumps({"name": name, "rank": -1, "replicas": 2, "candidate": f"10.0.0.{node}:1"})
    while True:
        ask(master, "POST", f"/job/info/{name}/-1", value)
        peers = ask(master, "GET", "/job/info")
        if len(peers) == nodes:
            return [peers[key] for key in sorted(peers)].index(value)
        time.sleep(0.5)


def main() -> None:
    master, nodes, idle = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    host, port = master.rsplit(":", 1)
    silent = [socket.create_connection((host, int(port))) for _ in range(idle)]
    with ThreadPoolExecutor(nodes) as pool:
        ranks = list(pool.map(lambda node: join(master, nodes, node), range(nodes)))
    still_open = 0
    for connection in silent:
        try:
            connection.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            still_open += 1
    print(*ranks, f"with {still_open} idle")


if __name__ == "__main__":
    main()
