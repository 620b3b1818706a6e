"""What a TrainJob's runtime promises, read from its own text and not from the rules made of it."""

import json


class Promises:
    def __init__(self, job):
        self.job, spec = job, json.loads(job.runtime)
        self.job_set = spec["template"]["spec"]
        self.is_mpi = "mpi" in spec["mlPolicy"]
        self.roles = {role["name"]: role for role in self.job_set["replicatedJobs"]}

    def pods(self, role):
        return {f"{self.job.name}-{role}-0-{number}" for number in range(self.job.count(role))}

    def role_of(self, pod):
        return next(role for role in self.roles if pod in self.pods(role))

    def done_before(self, role):
        """The pods that must have succeeded, through any chain of `dependsOn`."""
        pods = set()
        for other in self.roles[role].get("dependsOn", ()):
            pods |= self.pods(other["name"]) if other["status"] == "Complete" else set()
            pods |= self.done_before(other["name"])
        return pods

    def is_complete(self, successes):
        policy = self.job_set.get("successPolicy", {})
        usual = [role for role in self.roles if not (self.is_mpi and role == "node")]
        targets = [role for role in policy.get("targetReplicatedJobs", ()) if self.pods(role)]
        enough = any if policy.get("operator") == "Any" else all
        return enough(self.pods(role) <= successes for role in targets or usual)

    def tries(self, role):
        limit = self.roles[role]["template"]["spec"].get("backoffLimit")
        return 1 + (6 if limit is None else limit)

    def may_give_up(self, pod, crashes):
        """`crashes` counts, by pod, every exit that was the program's own fault."""
        role, policy = self.role_of(pod), self.job_set.get("failurePolicy", {})
        rounds = {
            each: sum(crashes[name] for name in self.pods(each)) // self.tries(each)
            for each in self.roles
        }
        rules = policy.get("rules", ())
        actions = (r["action"] for r in rules if role in r.get("targetReplicatedJobs", [role]))
        action = next(actions, "RestartJobSet")
        restarts = policy.get("maxRestarts", 0) if action == "RestartJobSet" else 0
        is_limited = action != "RestartJobSetAndIgnoreMaxRestarts"
        return is_limited and rounds[role] > 0 and sum(rounds.values()) > restarts
