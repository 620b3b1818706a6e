"""The stand-in sidecar: `proxy.py PORT` takes what iptables redirects there to 127.0.0.1.

A program that listens only on its pod's address, as gloo and ps-lite do, is never reached.
"""

import signal
import socket
import struct
import sys

from relay import serve

SO_ORIGINAL_DST = 80  # linux/netfilter_ipv4.h
PORT = int(sys.argv[1])


def destination(client):
    (port,) = struct.unpack_from("!2xH", client.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16))
    if port == PORT:
        raise OSError("a probe of the proxy itself, which has nowhere to go")
    print(f"inbound connection to port {port}", flush=True)
    return "127.0.0.1", port


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
serve(socket.create_server(("0.0.0.0", PORT)), destination)
