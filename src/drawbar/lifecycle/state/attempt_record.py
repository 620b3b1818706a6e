"""What is remembered of each replica in one attempt, so that a vanished pod loses nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from drawbar.model.index_ranges import read_runs, write_runs
from drawbar.model.job import MAX_REPLICAS, Replica
from drawbar.model.status import RoleMemory


@dataclass
class AttemptRecord:
    sizes: dict[str, int] = field(default_factory=dict)
    started: set[Replica] = field(default_factory=set)
    succeeded: set[Replica] = field(default_factory=set)
    lost: set[Replica] = field(default_factory=set)
    replaced: dict[Replica, int] = field(default_factory=dict)
    crashes: dict[Replica, int] = field(default_factory=dict)
    restarting: set[Replica] = field(default_factory=set)
    unready: set[Replica] = field(default_factory=set)  # never read back: the pods show it

    @classmethod
    def read(cls, roles: Mapping[str, RoleMemory]) -> "AttemptRecord":
        record = cls()
        for role, memory in roles.items():
            record.sizes[role] = memory.size
            record.started.update(read_runs(role, memory.started))
            record.succeeded.update(read_runs(role, memory.succeeded))
            record.lost.update(read_runs(role, memory.lost))
            record.replaced.update(read_runs(role, memory.replaced))
            record.crashes.update(read_runs(role, memory.crashes))
            record.restarting.update(read_runs(role, memory.restarting))
        return record

    def write(self) -> dict[str, RoleMemory]:
        return {
            role: RoleMemory(
                size=size,
                started=write_runs(role, ((replica, 1) for replica in self.started)),
                succeeded=write_runs(role, ((replica, 1) for replica in self.succeeded)),
                lost=write_runs(role, ((replica, 1) for replica in self.lost)),
                replaced=write_runs(role, self.replaced.items()),
                crashes=write_runs(role, self.crashes.items()),
                restarting=write_runs(role, ((replica, 1) for replica in self.restarting)),
                unready=write_runs(role, ((replica, 1) for replica in self.unready)),
            )
            for role, size in self.sizes.items()
        }

    def is_over(self, replica: Replica) -> bool:
        return replica in self.succeeded or replica in self.lost

    def replace(self, replica: Replica) -> None:
        """Make the replica's pod stale, so that it is never judged again."""
        self.replaced[replica] = self.replaced.get(replica, 0) + 1
        self.started.discard(replica)
        self.restarting.discard(replica)
        self.crashes.pop(replica, None)

    def resize(self, sizes: Mapping[str, int]) -> None:
        """Forget the replicas beyond these sizes, so that growing again starts them afresh."""
        for role, size in self.sizes.items():
            for number in range(sizes.get(role, 0), min(size, MAX_REPLICAS)):
                replica = Replica(role, number)
                self.replace(replica)
                self.succeeded.discard(replica)
                self.lost.discard(replica)
        # A role that is gone keeps its entry, which says that its pods are stale.
        self.sizes = {**dict.fromkeys(self.sizes, 0), **sizes}
