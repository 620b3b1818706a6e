"""A mutating webhook for the pods of one namespace, to stand for a cluster's own policies."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.waiting import eventually

_PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
PROBE = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "c", "image": "i"}]}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        pass  # the API server hangs up on answers that it no longer waits for


@contextlib.contextmanager
def webhook(user, patch_for, *, also="pods"):
    """`patch_for(pod)` gives a JSON patch. Setting `is_down` on the result makes it answer 503.

    `also` is another resource to be called for.
    """
    server = user.server
    hook = SimpleNamespace(name=f"{user.namespace}.example.com", is_down=False, was_called=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            patch = base64.b64encode(json.dumps(patch_for(request["object"])).encode()).decode()
            verdict = {"allowed": True, "patchType": "JSONPatch", "patch": patch}
            hook.was_called = True
            self.send_response(503 if hook.is_down else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            response = {"uid": request["uid"], **verdict}
            self.wfile.write(json.dumps({**review, "response": response}).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server.serving.cert, server.serving.key)
    with _Server(("127.0.0.1", 0), Handler) as http:
        http.socket = tls.wrap_socket(http.socket, server_side=True)
        threading.Thread(target=http.serve_forever, args=[0.05], daemon=True).start()
        authority = base64.b64encode(server.authority.cert.read_bytes()).decode()
        rule = {"apiGroups": ["*"], "apiVersions": ["v1"], "resources": list({"pods", also})}
        config = {
            "name": hook.name,
            "clientConfig": {"url": f"https://127.0.0.1:{http.server_port}", "caBundle": authority},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": user.namespace}},
            "rules": [{**rule, "operations": ["CREATE", "UPDATE"]}],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "admissionReviewVersions": ["v1"],
        }
        server.create(_PATH, {"metadata": {"name": hook.name}, "webhooks": [config]})
        try:
            probe = f"{user.core}/pods?dryRun=All"
            eventually(lambda: server.create(probe, PROBE) and hook.was_called)
            yield hook
        finally:
            server.delete(f"{_PATH}/{hook.name}")
            http.shutdown()
