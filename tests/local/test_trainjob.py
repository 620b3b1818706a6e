"""TrainJobs on this machine, with the shipped runtimes and with the user's own."""

import pytest

from tests.local.project import EXAMPLES, said
from tests.local.test_training import learned
from tests.support.environments import environment
from tests.support.mpi import mpi_environment
from tests.support.trainjob import initialized, part, runtime, trainjob

AS_ROOT = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        pytest.param("torch", 2, marks=pytest.mark.long),
        ("jax", 2),
        ("xgboost", 3),
        ("mpi", 4),
    ],
)
def test_every_rank_of_an_example_learns_the_same_model(project, name, ranks):
    python = mpi_environment("openmpi5") if name == "mpi" else environment(name)
    done = project.run(EXAMPLES / f"trainjob/{name}.yaml", "--python", python, environ=AS_ROOT)
    learned(done.stdout, ranks)


@pytest.mark.slow
def test_initializers_fill_the_claim_once_and_keep_their_commands(project):
    runtime = initialized()
    for role in runtime["spec"]["template"]["spec"]["replicatedJobs"][:2]:
        fetch = ["sh", "-c", "echo $STORAGE_URI >> /workspace/fetched"]
        role["template"]["spec"]["template"]["spec"]["containers"][0]["command"] = fetch
    uris = {"dataset": {"storageUri": "hf://data"}, "model": {"storageUri": "hf://model"}}
    project.write(runtime, name="runtime.yaml")
    job = project.write(trainjob(8, spec={"initializer": uris}))

    assert "--with FILE" in project.run(job, status=2).stderr
    script = '[ "$DRAWBAR_ATTEMPT" = 1 ] && echo of $PET_NNODES $(sort /workspace/fetched)'
    done = project.run(job, "--with=runtime.yaml", "--workers=2", "--", "sh", "-c", script)
    assert said(done.stdout, "node-0-1") == ["of 2 hf://data hf://model"]


@pytest.mark.slow
def test_every_job_of_a_role_runs_in_the_codes_folder_and_the_ttl_is_ignored(project, tmp_path):
    (tmp_path / "sent").mkdir()
    (tmp_path / "sent/say.sh").write_text("echo index $JOB_COMPLETION_INDEX")
    readers = {**part("reader", "", command=["sh", "say.sh"]), "replicas": 2}
    project.write(runtime(readers, part()), name="runtime.yaml")
    job = project.write(trainjob(2, command=["sh", "say.sh"], settings={"ttl": "0"}))
    done = project.run(job, "--with=runtime.yaml", f"--code={tmp_path}/sent")
    assert said(done.stdout, "reader-1-0") == ["index 0"]
    assert said(done.stdout, "node-0-1") == ["index 1"]
