"""Reading kubeconfig files. Nothing here opens a connection."""

import base64
import json
import os

import pytest

from drawbar.kube.config import in_cluster, load_cluster, proxy_from_environment
from drawbar.kube.credentials import Keyring
from drawbar.kube.errors import ConfigError


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def kubeconfig(name="one", cluster=None, user=None, **context):
    return json.dumps(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
            "clusters": [{"name": name, "cluster": {"server": f"{name}.test", **(cluster or {})}}],
            "users": [{"name": name, "user": user}],
        }
    )


def written(path, text, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding)
    return path


def test_a_flag_beats_the_variable_which_beats_the_home_file(tmp_path, monkeypatch):
    written(tmp_path / ".kube/config", kubeconfig("home"))
    assert load_cluster().server == "https://home.test"
    monkeypatch.setenv("KUBECONFIG", str(written(tmp_path / "a", kubeconfig("variable"))))
    assert load_cluster().server == "https://variable.test"
    assert load_cluster(written(tmp_path / "b", kubeconfig("flag"))).server == "https://flag.test"


def test_files_are_merged_and_the_first_wins(tmp_path, monkeypatch):
    files = [
        tmp_path / "missing",
        written(tmp_path / "empty", ""),
        written(tmp_path / "a", kubeconfig("one", namespace="research")),
        written(tmp_path / "b", kubeconfig("two")),
        written(tmp_path / "c", kubeconfig("one", namespace="hidden")),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)) + os.pathsep)
    assert load_cluster().namespace == "research"
    other = load_cluster(context="two")
    assert (other.server, other.namespace) == ("https://two.test", "default")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    path = written(tmp_path / "config", kubeconfig().replace(", ", ",\r\n "), encoding)
    assert load_cluster(path).server == "https://one.test"


def test_no_configuration_says_where_it_looked(tmp_path):
    with pytest.raises(ConfigError, match=r"no cluster is configured.*\.kube/config.*KUBECONFIG"):
        load_cluster()
    with pytest.raises(ConfigError, match=r"cannot read the kubeconfig .*typo: No such file"):
        load_cluster(tmp_path / "typo")


def test_a_pod_without_a_token_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(ConfigError, match="automountServiceAccountToken"):
        in_cluster(tmp_path)


def plugin(*command, **more):
    return {"exec": {"apiVersion": "v1", "command": command[0], "args": command[1:], **more}}


GARBAGE = base64.b64encode(b"SECRET").decode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("users:\n- token: SECRET: [", "not valid YAML at line 2"),
        ("- a list", "is not a kubeconfig"),
        ("contexts: []", "no current context"),
        (kubeconfig().replace('context": "one"', 'context": "on"'), "known contexts: one"),
        (kubeconfig(cluster={"server": ""}), "no usable server"),
        (kubeconfig(cluster={"server": "https://a.test:port"}), "no usable server"),
        (kubeconfig(cluster={"server": 5}), "cluster 'one'.*server"),
        (kubeconfig(cluster={"certificate-authority": "ca.pem"}), r"cannot read.*ca\.pem"),
        (kubeconfig(cluster={"certificate-authority-data": "DATA+OMITTED!"}), "not base64"),
        (kubeconfig(cluster={"certificate-authority-data": GARBAGE}), "not a PEM"),
        (kubeconfig(cluster={"proxy-url": "socks5://u:SECRET@a.test"}), "the socks5 proxy"),
        (kubeconfig(user={"token": "SECRET\nmore"}), "line break"),
        (kubeconfig(user={"tokenFile": "gone"}), "cannot read the token file"),
        (kubeconfig(user={"client-certificate-data": GARBAGE}), "matching, unencrypted"),
        (kubeconfig(user=plugin("./absent", installHint="Get it\nhere")), "run.*Get it here"),
        (kubeconfig(user=plugin("sh", "-c", "echo no session >&2; exit 3")), "3: no session"),
        (kubeconfig(user=plugin("echo", "SECRET")), "did not print an ExecCredential"),
        (kubeconfig(user=plugin("echo", '{"status": {}}')), "neither a token nor"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "gave no token"),
    ],
    ids=lambda value: value[:30] if len(value) < 40 else "",
)
async def test_faults_give_one_line_and_no_secret(tmp_path, text, expected):
    with pytest.raises(ConfigError, match=expected) as caught:
        cluster = load_cluster(written(tmp_path / "config", text))
        await Keyring(cluster.credentials, cluster.trust).login()
    assert "\n" not in str(caught.value)
    assert "SECRET" not in str(caught.value)


async def test_an_oidc_provider_gives_its_token(tmp_path):
    claims = base64.urlsafe_b64encode(b'{"exp": 32503680000}').decode().rstrip("=")
    provider = {"name": "oidc", "config": {"id-token": f"head.{claims}.signature"}}
    cluster = load_cluster(written(tmp_path / "c", kubeconfig(user={"auth-provider": provider})))
    assert (await cluster.credentials()).authorization == f"Bearer head.{claims}.signature"


async def test_a_token_is_not_for_plain_http(tmp_path):
    text = kubeconfig(cluster={"server": "http://one.test"}, user={"token": "SECRET"})
    assert not (await load_cluster(written(tmp_path / "c", text)).credentials()).authorization


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.corp.test", "", True),
        ("api.corp.test", "other.test, CORP.test", False),
        ("api.corp.test", ".corp.test", False),
        ("api.corp.test", "*.corp.test", False),
        ("api.corp.test", "orp.test", True),
        ("api.corp.test", "*", False),
        ("api.corp.test:6443", "corp.test:6443", False),
        ("api.corp.test:6443", "corp.test:443", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("192.0.2.1", "198.51.100.0/24", True),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("127.0.0.1:6443", "", False),
        ("localhost", "", False),
    ],
)
def test_no_proxy_follows_kubectl(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert bool(proxy_from_environment(f"https://{server}")) == proxied
