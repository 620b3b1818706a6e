"""`drawbar submit`: runs a job on a cluster."""

from typing import Annotated, Literal

from typer import Option

from drawbar.cli import options as flags
from drawbar.cli.errors import stop
from drawbar.cli.options import Context, Kubeconfig, Namespace, switch


def main(
    file: flags.JobFile,
    words: flags.Words = None,
    image: flags.Image = None,
    nodes: flags.Nodes = None,
    gpus: flags.Gpus = None,
    queue: flags.Queue = None,
    code: flags.Code = None,
    follow: Annotated[
        bool, switch("--follow", "Show progress and output, and exit with the job's result.", "-f")
    ] = False,
    env: flags.Variables = None,
    volume: flags.Volumes = None,
    secret: flags.Secrets = None,
    retries: flags.Retries = None,
    hang_timeout: flags.HangTimeout = None,
    restart: flags.Restart = None,
    processes: flags.Processes = None,
    cpus: flags.Cpus = None,
    memory: flags.Memory = None,
    shm: flags.Shm = None,
    gpu_resource: flags.GpuResource = None,
    name: flags.Name = None,
    with_files: flags.WithFiles = None,
    dry_run: flags.DryRun = False,
    output: Annotated[
        Literal["yaml", "json"], Option("--output", "-o", help="The format that --dry-run prints.")
    ] = "yaml",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a script or a job's manifest on a cluster.

    \b
      drawbar submit train.py --nodes 4 --gpus 8 --image IMAGE --follow -- --lr 0.1
      drawbar submit job.yaml --code .

    The script, or the folder given by --code, travels with the job. Without --follow, it prints
    the job's name and returns.
    """
    from drawbar.cli.job_from_args import build, is_module, read_variables, split_words
    from drawbar.cli.send_job import Submission

    job_flags = flags.JobFlags.pick(locals())
    files, words = split_words(file, words or [])
    if dry_run and follow:
        stop("--dry-run starts nothing to --follow; leave one of them out")
    variables = read_variables(env)
    built = build(files, words, job_flags, variables)
    if built.script and not image:
        stop("--image is missing; name an image that has PyTorch and your other packages")
    if is_module(file) and code is None:
        stop(f"{file} is a module, so its whole folder must be sent; add --code .")
    submission = Submission(built, namespace, variables, has_folder=code is not None)
    if dry_run:
        submission.print(output)
    else:
        submission.send(kubeconfig, context, may_rename=name is None, follow=follow)
