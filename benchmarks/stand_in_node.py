"""A Node whose kubelet is this process, for benchmarks with more pods than one machine can run."""

import ssl

from aiohttp import web

from tests.support.apiserver import free_ports

NODE = "stand-in"


async def serve_node(server, routes):
    """Answer the API server's requests to the node's kubelet. Returns the runner to clean up."""
    app = web.Application()
    app.add_routes(routes)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(server.serving.cert, server.serving.key)
    runner, (port,) = web.AppRunner(app, access_log=None, shutdown_timeout=1), free_ports(1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    server.create("/api/v1/nodes", {"metadata": {"name": NODE}, "status": status})
    return runner


async def accept_tunnel(request):
    """The WebSocket of a port-forward, with both of its channels opened."""
    link = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await link.prepare(request)
    for channel in (b"\0", b"\1"):
        await link.send_bytes(channel + int(request.query["port"]).to_bytes(2, "little"))
    return link
