"""Copies TCP connections from a listener to somewhere else.

`relay.py FD PORT` serves an inherited listener from PORT on loopback. A socket stays in the
network namespace where it was made, so this opens one port of the cluster to the machine.
"""

import contextlib
import socket
import struct
import sys
import threading


def serve(listener, destination):
    """Forward each client to the address `destination(client)`, for ever."""
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_forward, args=(client, destination), daemon=True).start()


def _forward(client, destination):
    with client:
        try:
            server = socket.create_connection(destination(client))
        except OSError:
            # Closing with no time to linger sends a reset, the nearest thing to a refusal.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
        with server:
            replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
            replies.start()
            _copy(client, server)
            replies.join()


def _copy(source, sink):
    how = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
        how = socket.SHUT_WR
    with contextlib.suppress(OSError):
        sink.shutdown(how)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), lambda _: ("127.0.0.1", int(sys.argv[2])))
