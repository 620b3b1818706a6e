"""How the programs on the nodes are configured. Each function returns one program's flags."""

import json
import resource
from pathlib import Path

from tests.support.cluster.images import PAUSE_IMAGE
from tests.support.cluster.machine import node_programs
from tests.support.cluster.sandbox import NODE1, POD_NETWORK, SERVICE_NETWORK, Node

DNS_CACHE_SECONDS = 30  # as kubeadm sets it


def containerd(node: Node, folder: Path) -> list[str]:
    addresses = {
        "subnet": POD_NETWORK,
        "rangeStart": node.first_pod,
        "rangeEnd": node.last_pod,
        "gateway": NODE1.address,  # where the one kube-proxy runs
    }
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "isGateway": node == NODE1,
        "ipam": {
            "type": "host-local",
            "ranges": [[addresses]],
            "routes": [{"dst": SERVICE_NETWORK}],
        },
    }
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    _write(folder / "cni/pods.conflist", json.dumps(network))
    config = f"""
        version = 2
        root = "{folder}/containerd"
        disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would write to /opt

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true  # lowering it takes a capability that root may lack
        cni.bin_dir = "{node_programs()}/lib/cni"
        cni.conf_dir = "{folder}/cni"
    """
    return [f"--config={_write(folder / 'containerd.toml', config)}"]


def kubelet(node: Node, folder: Path, kubeconfig: Path, authority: Path) -> list[str]:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(authority)}},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{node.name}",
        "clusterDNS": [NODE1.address],
        "clusterDomain": "cluster.local",
        "resolvConf": str(_write(folder / "resolv.conf", "")),
        # A heartbeat every 2 s, so that a lost node can be noticed soon.
        "nodeLeaseDurationSeconds": 8,
        "nodeStatusUpdateFrequency": "2s",
        # Live with the machine as it is.
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "oomScoreAdj": 0,
        "volumePluginDir": str(folder / "volume-plugins"),
        # A full disk must not cost pods, or images that cannot be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    return [
        f"--config={_write(folder / 'kubelet.json', json.dumps(config))}",
        f"--kubeconfig={kubeconfig}",
        f"--root-dir={folder / 'kubelet'}",
        f"--cert-dir={folder / 'pki'}",
        f"--node-ip={node.address}",
    ]


def kube_proxy(kubeconfig: Path) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        f"--cluster-cidr={POD_NETWORK}",
        "--masquerade-all",  # or replies between pods would not pass back through it
        "--conntrack-max-per-core=0",  # a machine-wide setting
        "--oom-score-adj=0",
    ]


def coredns(folder: Path, kubeconfig: Path) -> list[str]:
    config = f"""
        cluster.local in-addr.arpa ip6.arpa {{
            bind {NODE1.address}
            errors
            cache {DNS_CACHE_SECONDS}
            kubernetes {{
                kubeconfig {kubeconfig} test
                pods insecure
                ttl {DNS_CACHE_SECONDS}
            }}
        }}
        # With no upstream, every other name is simply unknown.
        . {{
            bind {NODE1.address}
            template ANY ANY {{
                rcode NXDOMAIN
            }}
        }}
    """
    return [f"-conf={_write(folder / 'Corefile', config)}"]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
