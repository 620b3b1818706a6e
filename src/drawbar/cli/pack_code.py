"""Packs the code that `drawbar submit` sends, and says what goes and what stays."""

from msgspec import structs

from drawbar.cli.errors import stop_on, warn
from drawbar.cli.job_from_args import BuiltJob
from drawbar.client.submit import pack
from drawbar.client.submit.code import Bundle, bundle
from drawbar.common.text import counted, listed
from drawbar.model.code import FOLDER, INSTALLER, MAX_MOUNTS, mounted_paths
from drawbar.terminal.output import Terminal


def pack_code(built: BuiltJob, *, has_folder: bool) -> Bundle | None:
    note, script, needs = Terminal().note, built.script, built.requirements
    if script and not script.path:
        note(f"{script.module} is not in {built.folder}, so the job must have it installed.")
    with stop_on(pack.CannotPack):
        if not (packed := _pack(built, has_folder=has_folder)):
            return None
    requirements = needs.path_in_job(needs.files[0]) if needs else ""
    code = bundle(packed.files, requirements)
    files = [file for file in packed.files if file.path != INSTALLER]
    size = pack.format_size(sum(len(file.data) for file in files))
    what = files[0].path if len(files) == 1 else counted(len(files), "file")
    if has_folder or (script and script.path):
        note(f"Code: {what} ({size}), in {FOLDER}.")
        moved = {role.trainer.get("workingDir") for role in built.job.roles}
        for folder in sorted(filter(None, moved - {FOLDER})):
            warn(f"the working directory is {FOLDER}, where the code is, and not {folder}")
    else:
        note(f"Requirements: {what} ({size}). The code is the image's.")
        code = structs.replace(code, layout=structs.replace(code.layout, has_program=False))
    if packed.secrets:
        note(f"Left out as likely secrets: {listed(sorted(packed.secrets), 20)}.")
    if packed.ignored:
        folders_first = sorted(packed.ignored, key=lambda name: (name[-1] != "/", name))
        note(f"Left out by ignore files: {listed(folders_first, 20)}.")
    if packed.unsupported:
        note(f"Left out: {listed(sorted(packed.unsupported), 10)}.")
    if len(mounted_paths(code.layout.paths)) < len(code.layout.paths):
        note(
            f"With over {MAX_MOUNTS} files, the code's subfolders are read-only. "
            f"The program can still write in {FOLDER} itself."
        )
    if unused := packed.unused_requirements:
        note(f"{unused} is sent, and nothing installs it. To do so, add --requirements {unused}.")
    for warning in packed.warnings:
        warn(warning)
    return code


def _pack(built: BuiltJob, *, has_folder: bool) -> pack.Packed | None:
    script, needs = built.script, built.requirements
    path = script.path if script else ""
    command = " ".join(role.command_line for role in built.job.roles)
    if has_folder or (path and script and script.module):
        return pack.pack_folder(built.folder, path or None, command, needs)
    if path:
        return pack.pack_script(built.folder / path, command, needs)
    return pack.pack_requirements(needs) if needs else None
