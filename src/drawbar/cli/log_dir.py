"""`submit --log-dir`, which becomes an annotation. For `run` that flag names a folder here."""

from dataclasses import replace
from functools import partial

from drawbar.apis.registry import framework_of, read_job
from drawbar.cli.errors import read_flag, stop
from drawbar.cli.job_from_args import BuiltJob
from drawbar.common.merge import merged
from drawbar.lifecycle.objects.log_dir import log_dir_faults
from drawbar.model.settings import LOG_DIR, Settings, read_settings, with_setting


def with_log_dir(built: BuiltJob, path: str | None) -> BuiltJob:
    """Stop if the job could not write its output there."""
    if path is None:
        return built
    read_flag("log-dir", partial(with_setting, Settings(), "log-dir"), path)
    manifest = merged(built.manifest, {"metadata": {"annotations": {LOG_DIR: path}}})
    job = read_job(manifest, built.others)
    settings = read_settings(job.annotations, Settings())[0]
    for problem in log_dir_faults(job, framework_of(job), settings):
        stop(f"--log-dir: {problem.message}")
    return replace(built, manifest=manifest, job=job)
