"""The stand-in's mutating webhook: `injector.py PORT CERT KEY IMAGE`.

It decides as Istio 1.27 does, except that the sidecar is native only on request.
"""

import base64
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

INJECT = "sidecar.istio.io/inject"
STATUS = "sidecar.istio.io/status"
TRAFFIC = "traffic.sidecar.istio.io/"
IGNORED_NAMESPACES = {"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}
PROXY_PORT = 15006
RESOURCES = {  # stated, as Istio's are, so that pods still fit a ResourceQuota
    "requests": {"cpu": "10m", "memory": "16Mi"},
    "limits": {"cpu": "1", "memory": "128Mi"},
}


def wants_sidecar(pod, namespace):
    labels = pod["metadata"].get("labels", {})
    annotations = pod["metadata"].get("annotations", {})
    if pod["spec"].get("hostNetwork") or namespace in IGNORED_NAMESPACES or STATUS in annotations:
        return False
    return labels.get(INJECT, annotations.get(INJECT)) != "false"


def ports(annotations, key):
    listed = [part.strip() for part in annotations.get(TRAFFIC + key, "").split(",")]
    if not all(part.isdecimal() and int(part) < 65536 for part in listed if part):
        raise ValueError(f"{key} invalid: {annotations[TRAFFIC + key]!r} is not a list of ports")
    return [int(part) for part in listed if part]


def redirect_script(annotations):
    rule = "iptables -t nat -A PREROUTING -p tcp"
    redirect = f"-j REDIRECT --to-ports {PROXY_PORT}"
    excluded = ports(annotations, "excludeInboundPorts")
    if annotations.get(TRAFFIC + "includeInboundPorts", "*") == "*":
        lines = [*(f"{rule} --dport {port} -j RETURN" for port in excluded), f"{rule} {redirect}"]
    else:
        included = ports(annotations, "includeInboundPorts")
        lines = [f"{rule} --dport {port} {redirect}" for port in included]
    return "\n".join(lines) or "true"


def patch(pod, image):
    annotations = pod["metadata"].get("annotations", {})
    inits, containers = pod["spec"].get("initContainers", []), pod["spec"]["containers"]
    setup = {
        "name": "istio-init",
        "image": image,
        "command": ["sh", "-exc", redirect_script(annotations)],
        "resources": RESOURCES,
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": False,
            "capabilities": {"add": ["NET_ADMIN", "NET_RAW"]},
        },
    }
    proxy = {
        "name": "istio-proxy",
        "image": image,
        "command": ["python", "/opt/mesh/proxy.py", str(PROXY_PORT)],
        "resources": RESOURCES,
        "securityContext": {"runAsUser": 1337},
    }
    listening = f"until netstat -ltn | grep -q :{PROXY_PORT}; do sleep 0.1; done"
    hold = {"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", listening]}}}}
    config = yaml.safe_load(annotations.get("proxy.istio.io/config", "")) or {}
    status = {"initContainers": ["istio-init"], "containers": ["istio-proxy"]}
    if annotations.get("sidecar.istio.io/nativeSidecar") == "true":
        inits = [setup, {**proxy, **hold, "restartPolicy": "Always"}, *inits]
        status = {"initContainers": ["istio-init", "istio-proxy"], "containers": None}
    elif config.get("holdApplicationUntilProxyStarts"):
        inits, containers = [*inits, setup], [{**proxy, **hold}, *containers]
    else:
        inits, containers = [*inits, setup], [*containers, proxy]
    values = {
        "/spec/initContainers": inits,
        "/spec/containers": containers,
        "/metadata/annotations": {
            "kubectl.kubernetes.io/default-container": pod["spec"]["containers"][0]["name"],
            **annotations,
            STATUS: json.dumps({**status, "revision": "default"}),
        },
    }
    return [{"op": "add", "path": path, "value": value} for path, value in values.items()]


def respond(request, image):
    if not wants_sidecar(request["object"], request["namespace"]):
        return {"allowed": True}
    try:
        changes = json.dumps(patch(request["object"], image)).encode()
    except (ValueError, yaml.YAMLError) as error:
        return {"allowed": False, "status": {"message": str(error)}}
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(changes).decode()}


def main(port, cert, key, image):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            review["response"] = {"uid": request["uid"], **respond(request, image)}
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    server = ThreadingHTTPServer(("0.0.0.0", int(port)), Handler)
    server.socket.listen(128)  # an operator creates a job's pods all at once
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
