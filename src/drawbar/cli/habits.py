"""Meets the habits that people bring from kubectl, Slurm and Docker."""

from typing import Any

from typer.core import TyperGroup

_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")
_MEANT = {
    ("status", "describe", "explain"): "'why'",
    ("get", "ls", "ps", "queue"): "'list'",
    ("apply", "create"): "'submit'",
    ("cancel", "stop", "kill", "rm"): "'delete' or 'suspend'",
    ("validate", "lint"): "'check'",
    ("install",): "'manifests'",
}


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """As in kubectl, the flags that choose a cluster may stand before the command."""
        at = 0
        while at < len(args) and args[at].partition("=")[0] in _CLUSTER_FLAGS:
            at += 1 if "=" in args[at] else 2
        if at < len(args):
            args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for words, meant in _MEANT.items():
            if args[0] in words and not ctx.resilient_parsing:
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant}?")
        return super().resolve_command(ctx, args)
