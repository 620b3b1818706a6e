"""`drawbar convert`: an old or untidy manifest, rewritten as `v1`."""

from drawbar.cli.flags import File, ObjectFormat, Output


def convert(file: File, output: Output = ObjectFormat.yaml) -> None:
    """Print a manifest with its jobs rewritten as kubeflow.org/v1.

    Other objects pass through, except Secrets. Comments are not kept.
    """
    from drawbar.cli.errors import warn
    from drawbar.cli.inputs import load_valid
    from drawbar.cli.printing import print_objects
    from drawbar.jobs.text import counted

    loaded = load_valid(file)
    objects = loaded.contents.objects
    if secrets := sum(other.get("kind") == "Secret" for other in loaded.contents.others):
        count = counted(secrets, "Secret")
        warn(f"{count} left out, as Secrets are never printed; keep {loaded.name} for them")
    print_objects((each for each in objects if each.get("kind") != "Secret"), output)
