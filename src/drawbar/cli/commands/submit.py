"""`drawbar submit`: runs a job on a cluster."""

from functools import partial
from typing import Annotated, Literal

from drawbar.cli import options as flags
from drawbar.cli.errors import stop
from drawbar.cli.options import Context, Kubeconfig, Namespace


def main(
    file: flags.JobFile,
    words: flags.Words = None,
    module: flags.Module = False,
    image: flags.Image = None,
    nodes: flags.Nodes = None,
    gpus: flags.Gpus = None,
    queue: flags.Queue = None,
    code: flags.Code = None,
    requirements: flags.Requirements = None,
    follow: flags.Follow = False,
    env: flags.Variables = None,
    volume: flags.Volumes = None,
    secret: flags.Secrets = None,
    retries: flags.Retries = None,
    time_limit: flags.TimeLimit = None,
    hang_timeout: flags.HangTimeout = None,
    restart: flags.Restart = None,
    log_dir: Annotated[
        str | None, flags.flag("PATH", "Keep every attempt's whole output here, on a volume.")
    ] = None,
    processes: flags.Processes = None,
    cpus: flags.Cpus = None,
    memory: flags.Memory = None,
    shm: flags.Shm = None,
    gpu_resource: flags.GpuResource = None,
    name: flags.Name = None,
    label: flags.Labels = None,
    with_files: flags.WithFiles = None,
    dry_run: flags.DryRun = False,
    output: Annotated[Literal["yaml", "json"], flags.DRY_RUN_OUTPUT] = "yaml",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a script or a job's manifest on a cluster.

    \b
      drawbar submit train.py --nodes 4 --gpus 8 --image IMAGE --follow -- --lr 0.1
      drawbar submit -m pkg.train --requirements requirements.txt --image IMAGE
      drawbar submit job.yaml --code .

    The script, a module's folder, or the folder given by --code travels with the job. Without
    --follow, it prints the job's name and returns.
    """
    from drawbar.cli.cluster import on_cluster
    from drawbar.cli.job_from_args import build, read_variables, split_words
    from drawbar.cli.log_dir import with_log_dir
    from drawbar.cli.pack_code import pack_code
    from drawbar.cli.send_job import Submission

    job_flags = flags.JobFlags.pick(locals())
    files, words = split_words(file, words or [], job_flags)
    if dry_run and follow:
        stop("--dry-run starts nothing to --follow; leave one of them out")
    variables = read_variables(env)
    built = with_log_dir(build(files, words, job_flags, variables), log_dir)
    if built.script and not image:
        stop("--image is missing; name an image that has PyTorch and your other packages")
    bundle = pack_code(built, has_folder=code is not None)
    submission = Submission(built.manifest, built.others, bundle, namespace, variables)
    if dry_run:
        submission.print(output)
    else:
        may_rename = name is None and bool(built.script)
        work = partial(submission.send, may_rename=may_rename, follow=follow)
        raise SystemExit(on_cluster(work, kubeconfig, context, submission.namespace))
