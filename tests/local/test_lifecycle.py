"""Starting, failing, restarting and ending, with real processes."""

import pytest

from tests.local.project import container, job, role, said

FOREVER = "exec sleep 300"


def test_replicas_get_their_ranks_and_the_job_succeeds(project):
    script = "echo $RANK/$WORLD_SIZE $MASTER_ADDR $HOSTNAME"
    result = project.run(job(script, role(script, replicas=2)))
    assert said(result.stdout, "master-0") == ["0/3 127.0.0.1 demo-master-0"]
    assert said(result.stdout, "worker-1") == ["2/3 127.0.0.1 demo-worker-1"]
    assert result.stdout.splitlines()[-1].startswith("PyTorchJob demo Succeeded")
    assert result.stderr.count("Images are not pulled") == 1


def test_failure_names_the_first_replica_its_code_and_its_last_lines(project):
    is_gone = "[ -s pid ] && ! kill -0 $(cat pid) 2>/dev/null"
    follower = f"until {is_gone}; do sleep 0.02; done; sleep 1; echo reset; exit 1"
    culprit = f"[ $RANK = 2 ] || {FOREVER}; seq 40; echo the cause; echo $$$$ > pid; exit 3"
    result = project.run(job(follower, role(culprit, replicas=2)), status=1)
    assert result.stdout.endswith("demo-worker-1 exited with code 3\n")
    assert "  40\n  the cause\n" in result.stdout.partition("Last lines of demo-worker-1:")[2]
    assert ["demo-worker-0", "Stopped", "143"] in map(str.split, result.stdout.splitlines())
    assert "still running" not in result.stdout


def test_the_cause_is_found_further_back_than_a_termination_message_reaches(project):
    script = "python -c 'import no_such_package'; seq -f 'closing file %g' 300; exit 1"
    assert "(ModuleMissing)" in project.run(job(script), status=1).stdout


def test_death_by_signal_is_128_and_its_number(project):
    assert "exited with code 137" in project.run(job("kill -9 $$$$"), status=1).stdout


def test_group_restart_begins_with_empty_dirs_and_keeps_claims(project):
    mounts = [{"name": "a", "mountPath": "/fresh"}, {"name": "b", "mountPath": "/kept"}]
    script = (
        "echo $DRAWBAR_ATTEMPT $(ls /fresh) $(ls /kept); touch /fresh/lost /kept/saved; "
        "[ $DRAWBAR_ATTEMPT = 1 ]"
    )
    volumes = [
        {"name": "a", "emptyDir": {}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "checkpoints"}},
    ]
    master = role(container(script, volumeMounts=mounts), restart="OnFailure", volumes=volumes)
    worker = role(f"[ $DRAWBAR_ATTEMPT = 1 ] || {FOREVER}", restart="OnFailure")
    result = project.run(job(master, worker))
    assert said(result.stdout, "master-0") == ["0", "1 saved"]
    assert "1 restart" in result.stdout.splitlines()[-1]
    assert (project.root / ".drawbar/volumes/checkpoints/saved").exists()
    [log] = project.root.glob(".drawbar/logs/demo/*/master-0.log")
    assert log.read_text().startswith("0\n\n--- started again at ")


def test_a_lone_replica_restarts_in_place_with_its_empty_dir(project):
    script = "echo x >> /scratch/n; wc -l < /scratch/n; [ $(wc -l < /scratch/n) -eq 3 ]"
    trainer = container(script, volumeMounts=[{"name": "a", "mountPath": "/scratch"}])
    result = project.run(job(role(trainer, restart="OnFailure", volumes=[{"name": "a"}])))
    assert [int(line) for line in said(result.stdout, "master-0")] == [1, 2, 3]
    assert "2 restarts" in result.stdout.splitlines()[-1]


def test_backoff_limit_allows_that_many_retries(project):
    master = role("echo x >> starts-$RANK; exit 5", restart="OnFailure")
    result = project.run(job(master, runPolicy={"backoffLimit": 1}), status=1)
    assert (project.root / "starts-0").read_text() == "x\nx\n"
    assert "exited with code 5" in result.stdout.splitlines()[-1]


def test_init_containers_and_sidecars_run_in_order_and_sidecars_are_stopped(project):
    sidecar = "trap 'echo bye; exit' TERM; touch up; while :; do sleep 0.05 & wait; done"
    inits = [
        container("sleep 0.1; echo 1 > order", name="first"),
        container(sidecar, name="side", restartPolicy="Always"),
        container("until [ -e up ]; do sleep 0.02; done; echo 2 >> order", name="second"),
    ]
    other = container("echo beside; touch spoke", name="other")
    trainer = "cat order; until [ -e spoke ]; do sleep 0.02; done"  # its end stops the others
    result = project.run(job(role(trainer, initContainers=inits, others=[other])))
    assert said(result.stdout, "master-0") == ["1", "2"]
    assert said(result.stdout, "master-0/other") == ["beside"]
    assert said(result.stdout, "master-0/side")[-1] == "bye"


def test_a_failed_init_container_fails_the_job_before_the_trainer_starts(project):
    inits = [container("echo no data; exit 4", name="fetch")]
    result = project.run(job(role("touch ran", initContainers=inits)), status=1)
    assert "exited with code 4" in result.stdout
    assert "  no data" in result.stdout
    assert not (project.root / "ran").exists()


def test_workers_wait_at_the_gate_for_a_slow_lead(project):
    slow = [container("sleep 0.4; touch lead", name="slow")]
    result = project.run(job(role("true", initContainers=slow), "ls lead"))
    assert said(result.stdout, "worker-0") == ["lead"]


def test_a_command_that_cannot_start_is_a_start_error(project):
    (project.root / "train").write_text("#!/no/such/interpreter\n")
    (project.root / "train").chmod(0o755)
    output = project.run(job(["./train"]), status=1).stdout
    assert "exec ./train: No such file or directory; check its #! line" in output
    assert "exited with code 128" in output.splitlines()[-1]


@pytest.mark.parametrize(
    "policy",
    [
        {"suspend": True, "ttlSecondsAfterFinished": 0, "cleanPodPolicy": "All"},
        {"managedBy": "kueue.x-k8s.io/multikueue"},
    ],
)
def test_queues_and_housekeeping_neither_hold_the_job_nor_lose_its_result(project, policy):
    result = project.run(job("echo done", runPolicy=policy))
    assert ["demo-master-0", "Succeeded", "0", "done"] in map(str.split, result.stdout.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    "manifest",
    [
        job(FOREVER, runPolicy={"activeDeadlineSeconds": 1}),
        job(role(FOREVER, activeDeadlineSeconds=1)),
    ],
)
def test_deadlines_fire_on_a_quiet_job(project, manifest):
    assert "deadline" in project.run(manifest, status=1).stdout.lower()


@pytest.mark.slow
def test_stall_timeout_restarts_a_silent_attempt_and_spares_a_talking_one(project):
    script = (
        f"[ $DRAWBAR_ATTEMPT = 1 ] || {FOREVER}; for n in $(seq 75); do echo $n; sleep 0.1; done"
    )
    replica = role(script, restart="OnFailure")
    result = project.run(job(replica, replica, annotations={"drawbar/stall-timeout": "5s"}))
    assert said(result.stdout, "master-0")[-1] == "75"
    assert "Stall" in result.stdout
    assert "1 restart" in result.stdout.splitlines()[-1]


def test_a_worker_that_outstays_the_finish_grace_is_stopped(project):
    result = project.run(job("true", FOREVER, annotations={"drawbar/finish-grace": "0.2s"}))
    assert "Succeeded" in result.stdout.splitlines()[-1]


def test_two_runs_at_once_share_no_port_and_no_log_folder(project):
    script = "echo $MASTER_PORT; touch $ME; until [ -e a ] && [ -e b ]; do sleep 0.02; done"
    path = project.write(job(script))
    runs = [project.start(path, "--env", f"ME={name}") for name in "ab"]
    first, second = (said(project.finish(run).stdout, "master-0") for run in runs)
    assert first != second
    assert len(list(project.root.glob(".drawbar/logs/demo/*/master-0.log"))) == 2
