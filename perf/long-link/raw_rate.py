"""Print a link's raw rate in bytes a second: that of one plain TCP stream, once it has sped up.

Both ranks of `test/launch-apart` run this, with the address of rank 0. Rank 1 sends.
"""

import os
import socket
import sys
import time

PORT = 5201
WARM_UP_S = 0.5
INTERVAL_S = 0.5
INTERVALS = 3
TIMEOUT_S = 10


def receive_for(stream: socket.socket, seconds: float) -> float:
    buffer = bytearray(1 << 20)
    start = now = time.monotonic()
    received = 0
    while now - start < seconds:
        received += stream.recv_into(buffer)
        now = time.monotonic()
    return received / (now - start)


def receive(address: str) -> None:
    with socket.create_server((address, PORT)) as server, server.accept()[0] as stream:
        receive_for(stream, WARM_UP_S)
        rates = sorted(receive_for(stream, INTERVAL_S) for _ in range(INTERVALS))
    print(round(rates[INTERVALS // 2]))


def send(address: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            with socket.create_connection((address, PORT)) as stream:
                while time.monotonic() < deadline:
                    stream.sendall(bytes(1 << 20))
        except ConnectionRefusedError:
            time.sleep(0.01)
        except (ConnectionResetError, BrokenPipeError):
            return
    sys.exit("raw_rate: the receiver did not finish")


if __name__ == "__main__":
    socket.setdefaulttimeout(TIMEOUT_S)
    rank = os.environ.get("PMIX_RANK") or os.environ["PMI_RANK"]
    (receive if rank == "0" else send)(sys.argv[1])
