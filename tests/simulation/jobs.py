"""Random valid jobs of every kind."""

from drawbar.frameworks.registry import FRAMEWORKS, read_job
from drawbar.jobs.site import Site
from tests.support.jobs import manifest, role

SIDE_CONTAINERS = [
    {"containers": [{"name": "istio-proxy", "image": "proxy"}]},
    {"containers": [{"name": "collector", "image": "collector"}]},
    {"initContainers": [{"name": "fetch", "image": "fetch"}]},
]
OPTIONS = {
    "elasticPolicy": [{"minReplicas": 1, "maxReplicas": 4}, {"minReplicas": 2, "maxReplicas": 3}],
    "enableDynamicWorker": [True],
    "successPolicy": ["AllWorkers"],
}
POLICY = {
    "backoffLimit": [0, 1, 3],
    "cleanPodPolicy": ["None", "Running", "All"],
    "activeDeadlineSeconds": [300, 5000],
    "ttlSecondsAfterFinished": [0, 100],
    "suspend": [True, False, False],
}
SETTINGS = {
    "restart": ["group", "replica"],
    "start-gate": ["false"],
    "start-timeout": ["2m"],
    "finish-grace": ["0", "10s"],
    "lost-node-timeout": ["1m"],
    "fence": ["true"],
}
SITE = Site(kubectl_image="drawbar:1")


def some_of(rng, choices, chance):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < chance}


def random_job(rng, kind_name):
    kind = FRAMEWORKS[kind_name].kind
    while True:
        usual = rng.choice(["Never", "OnFailure", "OnFailure", "Always", "ExitCode"])
        roles = {
            each.name: role(
                1 if each.single else rng.randint(1, 3),
                usual if rng.random() < 0.85 else rng.choice(["Never", "OnFailure"]),
                pod=rng.choice(SIDE_CONTAINERS) if rng.random() < 0.2 else None,
                command=["train"],
            )
            for each in kind.roles
            if each.required or rng.random() < (0.9 if each.name == "Worker" else 0.4)
        }
        options = {key: values for key, values in OPTIONS.items() if key in kind.options}
        made = manifest(
            kind_name,
            policy=some_of(rng, POLICY, 0.35),
            settings=some_of(rng, SETTINGS, 0.15),
            spec=some_of(rng, options, 0.4),
            **roles,
        )
        if not read_job(made).problems:
            return made
