"""Publishes the version of an API in the ConfigMap where its SDK looks for it.

The install cannot include that ConfigMap or its namespace. Applying it would overwrite the other
project's own, and deleting it would delete all that the namespace holds.
"""

import contextlib
import logging

import msgspec

from drawbar.apis.base import Api
from drawbar.install.choices import NAME, head
from drawbar.install.rbac import version_role_name
from drawbar.kube.client import Client
from drawbar.kube.errors import AlreadyExists, BadRequest, Forbidden, Invalid, NotFound
from drawbar.kube.resources import CLUSTER_ROLES, CONFIG_MAPS, NAMESPACES
from drawbar.model.kind import Manifest

log = logging.getLogger(__name__)


async def publish_version(client: Client, api: Api) -> None:
    """Create the ConfigMap if it is missing. Only the SDK's warning depends on it."""
    if not (api.ownership and api.ownership.version_data):
        return
    namespace, name = api.ownership.version_config_map
    config_map = {**head("v1", "ConfigMap", name, namespace), "data": api.ownership.version_data}
    try:
        with contextlib.suppress(NotFound):
            await client.get(CONFIG_MAPS, namespace, name, metadata_only=True)
            return
        config_map["metadata"]["ownerReferences"] = await _owners(client, api)
        try:
            await client.get(NAMESPACES, None, namespace, metadata_only=True)
        except NotFound:
            # RBAC can limit an apply to one name, and cannot limit a plain create.
            wanted = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            await client.apply(NAMESPACES, None, wanted, manager=NAME)
        with contextlib.suppress(AlreadyExists):
            await client.create(CONFIG_MAPS, namespace, config_map)
            log.info("created the ConfigMap %s/%s, which the SDK reads", namespace, name)
    except (BadRequest, Forbidden, Invalid) as error:
        log.info("cannot create the ConfigMap %s/%s for the SDK: %s", namespace, name, error)


async def _owners(client: Client, api: Api) -> list[Manifest]:
    """The role that lets users read it, so that an uninstall or a rollback removes it too."""
    name = version_role_name(api)
    try:
        role = msgspec.json.decode(await client.get(CLUSTER_ROLES, None, name, metadata_only=True))
    except NotFound:  # the operator runs with no install
        return []
    kind = {"apiVersion": CLUSTER_ROLES.api_version, "kind": CLUSTER_ROLES.kind}
    return [{**kind, "name": name, "uid": role["metadata"]["uid"]}]
