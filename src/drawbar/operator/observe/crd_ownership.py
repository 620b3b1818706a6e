"""Tells whether a kind belongs to another project's controller, which has the same CRDs."""

import asyncio
import contextlib
import logging
import time
from datetime import datetime

import msgspec

from drawbar.apis.base import Ownership
from drawbar.apis.registry import api_of
from drawbar.kube import discovery
from drawbar.kube.client import Client
from drawbar.kube.errors import Forbidden, KubeError, NotFound
from drawbar.kube.resources import CONFIG_MAPS, LEASES
from drawbar.model.kind import Kind
from drawbar.model.pod import Metadata, View
from drawbar.model.status import seconds_of

RECHECK_SECONDS = 20.0
_LEASE_SECONDS = 600  # a controller that only restarts, or moves to another node, keeps its jobs

log = logging.getLogger(__name__)


class _LeaseSpec(View, frozen=True):
    renew_time: datetime | None = None


class _Lease(View, frozen=True):
    metadata: Metadata
    spec: _LeaseSpec = _LeaseSpec()


class CrdOwnership:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[Kind, tuple[float, str]] = {}
        self._lock = asyncio.Lock()

    async def why_not_ours(self, kind: Kind) -> str:
        """Why another controller owns the kind, or "". Raises a KubeError if that is unknown."""
        if not (ownership := api_of(kind).ownership):
            return ""
        async with self._lock:
            asked, before = self._answers.get(kind, (None, ""))
            if asked is not None and time.monotonic() < asked + RECHECK_SECONDS:
                return before
            why = await self._look_up(kind, ownership)
            self._answers[kind] = time.monotonic(), why
        if why and why != before:
            runtimes = " and their runtimes" if api_of(kind).runtime_kinds else ""
            log.warning(
                f"skipping {kind.name}: {why}. Those jobs{runtimes} are left alone, and "
                "the other kinds are served as usual"
            )
        return why

    async def warn_of_other_version(self, kind: Kind) -> None:
        """Log which project owns the CRD of a kind that the cluster serves at another version."""
        for version, owner in api_of(kind).foreign_versions.items():
            with contextlib.suppress(KubeError, msgspec.DecodeError):
                if kind.plural in await discovery.plurals(self._client, f"{kind.group}/{version}"):
                    log.warning(
                        f"skipping {kind.name}: the CRD {kind.plural}.{kind.group} belongs to "
                        f"{owner}, and serves {version} but not {kind.version}. Those jobs are "
                        "left to it, and the other kinds are served as usual"
                    )

    async def _look_up(self, kind: Kind, ownership: Ownership) -> str:
        if ownership.crd_category:  # discovery needs no permission to read CRDs
            categories = (await discovery.plurals(self._client, kind.api_version)).get(kind.plural)
            if categories is not None and ownership.crd_category not in categories:
                return f"the CRD {kind.plural}.{kind.group} is another controller's"
        # Drawbar's CRDs may have been applied over that controller's, while it still runs.
        for marker in ownership.marker_config_maps:
            namespace, _, name = marker.partition("/")
            with contextlib.suppress(Forbidden, NotFound):
                found = await self._client.get(CONFIG_MAPS, namespace, name)
                if ownership.is_own_marker(msgspec.json.decode(found)):
                    continue
                return f"another controller for it is installed, as the ConfigMap {marker} shows"
        return await self._lease_holder(ownership) if ownership.lease else ""

    async def _lease_holder(self, ownership: Ownership) -> str:
        """A list by name needs only the right to that name."""
        name = ownership.lease
        decode, now = msgspec.json.Decoder(_Lease).decode, time.time() + self._client.clock_offset
        with contextlib.suppress(Forbidden):
            found = await self._client.list(LEASES, decode=decode, fields=f"metadata.name={name}")
            for lease in found.items:
                is_renewed = seconds_of(lease.spec.renew_time) > now - _LEASE_SECONDS
                if is_renewed and lease.metadata.namespace in ownership.lease_namespaces:
                    place = f"{lease.metadata.namespace}/{name}"
                    return f"another controller for it is running, as the Lease {place} shows"
        return ""
