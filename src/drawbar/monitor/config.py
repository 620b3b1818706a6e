"""What the agent is told through its container's DRAWBAR_MONITOR_* variables."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Config:
    def __init__(self, environ: Mapping[str, str]) -> None:
        def read(name: str) -> str:
            return environ.get(f"DRAWBAR_MONITOR_{name}", "")

        self.key = read("KEY")
        self.attempt = environ.get("DRAWBAR_ATTEMPT", "")
        self.generation = read("GENERATION") or self.attempt  # the attempt of the job's first pods
        self.hold_seconds = float(read("HOLD_SECONDS") or 0)  # 0 unless it restarts in place
        self.grace_seconds = float(read("GRACE_SECONDS") or 0)
        self.replica = read("REPLICA")
        self.lead = read("LEAD")
        self.lead_host = read("LEAD_HOST")
        self.star_port = int(read("STAR_PORT"))
        self.control_port = int(read("CONTROL_PORT"))
        self.progress_path = read("PROGRESS_PATH")
        self.training_port = int(read("TRAINING_PORT") or 0)
        self.message_path = read("MESSAGE")  # empty if no exception may be written there
        self.own_message_path = self.message_path or read("OWN_MESSAGE")
        roles = (role.rpartition("=") for role in read("REPLICAS").split(",") if role)
        self.sizes = {role: int(size) for role, _, size in roles}

    def replicas(self) -> list[str]:
        """Every replica that is expected to join, the lead included."""
        return [f"{role}-{index}" for role, size in self.sizes.items() for index in range(size)]
