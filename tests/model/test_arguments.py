"""Finding a program's arguments in a job's command, and changing some of them."""

import shlex

import pytest

from drawbar.apis.base import Uneditable
from drawbar.apis.registry import read_job
from drawbar.client.submit.again import with_arguments
from drawbar.model.arguments import arguments_of, with_changes
from tests.support.jobs import manifest, pytorch, role


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("--lr 0.1 --steps 9", "--lr 0.01", "--lr 0.01 --steps 9"),
        ("--lr=0.1 --steps 9", "--lr 0.01", "--lr 0.01 --steps 9"),
        ("--lr 0.1 -b 8", "-b 16 --lr=1", "--lr=1 -b 16"),
        ("--lr 0.1", "--lr-decay 2", "--lr 0.1 --lr-decay 2"),
        ("--shift -1 --fast", "--shift -.5e-3 --fast", "--shift -.5e-3 --fast"),
        ("fit data.csv --lr 1", "--lr 2", "fit data.csv --lr 2"),
        ("model=big +lr=0.1", "lr=0.01 seed=2", "model=big +lr=0.01 seed=2"),
        ("--config a.yaml lr=1", "--config b.yaml", "--config b.yaml lr=1"),
        ("--set a=1 --set b=2", "--set b=3 --set c=4", "--set a=1 --set b=3 --set c=4"),
        ("--sizes 1 2 --fast", "--sizes 3 4", "--sizes 3 4 --fast"),
        ("--lr 1 -- --lr 5", "--lr 2 --fast", "--lr 2 --fast -- --lr 5"),
        ("", "--note '' --a 'b c'", "--note '' --a 'b c'"),
        # No word is dropped where it is not known whose it is.
        ("--lr 0.1 data.csv", "--lr 1", "--lr 0.1 data.csv --lr 1"),
        ("--tag a --tag b", "--tag c", "--tag a --tag b --tag c"),
        ("--tag a", "--tag b --tag c", "--tag a --tag b --tag c"),
    ],
)
def test_a_change_takes_the_place_of_the_old_option(old, new, result):
    assert with_changes(shlex.split(old), shlex.split(new)) == shlex.split(result)


def job_with(command, args=""):
    fields = {"command": shlex.split(command), "args": shlex.split(args)}
    return pytorch(0, Master=role(**{name: words for name, words in fields.items() if words}))


@pytest.mark.parametrize(
    ("command", "args", "shown"),
    [
        ("torchrun --nnodes 2 -- a.py --x $$$$1", "", "--x $1"),
        ("torchrun --module -- pkg.train --conf b.py", "", "--conf b.py"),
        ("python -m torch.distributed.run --nnodes=2", "a.py -m 3", "-m 3"),
        ("/drawbar-requirements/run torchrun -- go fit", "", "fit"),
        ("mpirun -np 2 python a.py", "--x $$1", "--x $1"),
        ("""sh -c 'A=1; exec "$@"' sh bash -e go.sh -x 1""", "", "-x 1"),
        ("sh -c", "'pip install a && python a.py --lr 1 | tee log'", "--lr 1"),
        ("tune run lora", "--config c lr=1", "--config c lr=1"),
        ("", "--lr 1", "--lr 1"),
        ("sh -c 'sleep 1'", "", ""),
        ("sh -c", "", "-c"),
        ("", "", ""),
    ],
)
def test_the_arguments_are_what_follows_the_program(command, args, shown):
    assert arguments_of(read_job(job_with(command, args))) == shlex.split(shown)


@pytest.mark.parametrize(
    ("old", "words", "replace", "new"),
    [
        (["torchrun -- a.py --x 1"], "--x $y", False, ["torchrun -- a.py --x $$$$y"]),
        (["python a.py", "--x $(RANK)"], "--y $z", False, ["python a.py", "--x $(RANK) --y $$z"]),
        (["python", "a.py --x 1"], "b", True, ["python", "a.py b"]),
        (["python a.py", "--x 1"], "", True, ["python a.py"]),
        (["", "--x 1"], "--x 2", False, ["", "--x 2"]),
        (["sh -c", "'python a.py'"], "python b.py", True, ["python b.py"]),
        (["mpirun -n 2 /bin/pi"], "mpirun -n 4 /bin/pi", True, ["mpirun -n 4 /bin/pi"]),
        ([""], "python b.py", True, ["python b.py"]),
    ],
)
def test_a_rerun_changes_nothing_but_the_arguments(old, words, replace, new):
    job = job_with(*old)
    assert with_arguments(job, read_job(job), words.split(), replace=replace) == job_with(*new)


@pytest.mark.parametrize(
    ("command", "words", "advice"),
    [
        ("sh -c 'python a.py --lr 1'", "--lr 2", "give the whole command"),
        ("", "--lr 2", "give the whole command"),
        ("python a.py old.csv", "new.csv", "with --replace"),
    ],
)
def test_a_change_that_has_no_sure_place_is_refused(command, words, advice):
    job = job_with(command)
    with pytest.raises(Uneditable, match=advice):
        with_arguments(job, read_job(job), words.split(), replace=False)


@pytest.mark.parametrize(
    "command", ["mpirun -np 2 /bin/perf -b 8", "torchrun --nnodes 2 /bin/go a"]
)
def test_replacing_the_arguments_never_drops_a_program_that_is_not_recognised(command):
    job = job_with(command)
    with pytest.raises(Uneditable, match="give the whole command"):
        with_arguments(job, read_job(job), ["-b", "16"], replace=True)


def test_only_the_launcher_of_an_mpi_job_is_changed():
    def job(lr):
        launcher = role(command=["mpirun", "python", "a.py", "--lr", lr])
        return manifest("MPIJob", Launcher=launcher, Worker=role(command=["sleep", "99"]))

    assert with_arguments(job("1"), read_job(job("1")), ["--lr", "2"], replace=False) == job("2")
    assert arguments_of(read_job(job("1"))) == ["--lr", "1"]
