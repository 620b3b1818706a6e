"""An edit that has not reached the pods, or never will, is said and restarts nothing."""

import pytest
from msgspec import structs

from tests.support.jobs import elastic, pytorch
from tests.support.world import World


def new_image(role):
    def change(spec):
        spec["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"][0]["image"] = "fixed:2"

    return change


def test_old_pods_are_named_until_a_resume_replaces_them():
    world = World(pytorch(2)).run()
    done = len(world.actions)
    finding = world.edit(new_image("Worker")).wait(60).finding("EditNotApplied")
    assert (finding.pods, len(world.actions)) == (("job-worker-0", "job-worker-1"), done)
    world.suspend().settle().finish_deletions().suspend(False).run()
    assert (world.state, world.reasons) == ("Running", [])


def test_a_crash_loop_in_the_old_pod_is_said_to_go_without_the_edit():
    world = World(pytorch(0, "OnFailure")).run().exit("master-0", 2).settle().restart("master-0")
    finding = world.edit(new_image("Master")).settle().finding("EditNotApplied")
    assert "restarts in the same pod" in finding.message and "suspend" in finding.remedy


def test_a_pod_with_no_mark_is_left_alone_and_raises_no_finding():
    world = World(pytorch(1)).run()
    for name in world.names():
        del world.pod(name)["metadata"]["annotations"]["drawbar/template"]
    done = len(world.actions)
    assert (world.edit(new_image("Worker")).wait(60).reasons, len(world.actions)) == ([], done)


def test_the_mark_is_the_same_in_every_release():
    assert (
        World(pytorch(0)).settle().pod("master-0")["metadata"]["annotations"]["drawbar/template"]
        == "639463f07e3abf3a"
    )


@pytest.mark.parametrize("code", [0, 2])
@pytest.mark.parametrize(
    ("change", "is_said"),
    [
        (new_image("Master"), True),
        (lambda spec: spec["runPolicy"].update(backoffLimit=9), True),
        (lambda spec: spec["runPolicy"].update(ttlSecondsAfterFinished=9000), False),
    ],
)
def test_an_edit_after_the_end_is_said_even_with_the_pods_gone(code, change, is_said):
    world = World(pytorch(0, "Never", policy={"cleanPodPolicy": "All"})).run()
    assert world.exit("master-0", code).wait(60).names() == []
    assert ("EditAfterEnd" in world.edit(change).settle().reasons) is is_said


def test_an_autoscaler_that_resizes_a_finished_job_is_no_edit():
    world = World(elastic(2)).run().exit("worker-0").exit("worker-1").wait(5)
    assert (world.scale(3).settle().state, world.reasons) == ("Succeeded", [])


def test_a_job_that_an_earlier_release_finished_is_not_written_again():
    world = World(pytorch(0, "Never")).run().exit("master-0", 2).wait(90)
    memory = structs.replace(world.status.memory, final_spec="")
    world.status = structs.replace(world.status, memory=memory)
    assert world.think().status == world.status


def test_an_old_pod_that_cannot_pull_its_image_does_not_name_the_corrected_one():
    said = 'Back-off pulling image "typo:1": ErrImagePull: not found'
    world = World(pytorch(0)).settle().hold("master-0", "ImagePullBackOff", said)
    assert world.edit(new_image("Master")).settle().reasons == ["ImagePullFailed", "EditNotApplied"]
    assert "typo:1" in world.finding("ImagePullFailed").message


@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        (lambda spec: spec.update(nprocPerNode="2"), ["EditNotApplied"]),
        (lambda spec: spec["elasticPolicy"].update(maxRestarts=7), ["EditNotApplied"]),
        (lambda spec: spec["elasticPolicy"].update(metrics=[]), []),
        (lambda spec: spec["runPolicy"].update(backoffLimit=9), []),
    ],
)
def test_a_field_outside_the_template_is_said_only_if_pods_are_made_from_it(change, reasons):
    assert World(elastic(2)).run().edit(change).settle().reasons == reasons
