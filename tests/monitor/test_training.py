"""Progress as the monitor reads it: from reports, from bars, and on real processes."""

import http.client
import json
import os
import signal
import socket
import urllib.parse

import msgspec
import pytest

from drawbar.model.monitor import Training as Model
from drawbar.model.progress import diverged
from drawbar.monitor.training import Latest, Pace, Training
from tests.support.environments import environment
from tests.support.monitor import Peer, agent_of, ask, link, unused_port
from tests.support.waiting import eventually


def bar(count, total, label="", postfix="", *, began=1, unit="it", is_open=True):
    texts = {"label": label, "postfix": postfix, "unit": unit}
    return {"began": began, "count": count, "total": total, "open": is_open, **texts}


def read(training):
    return msgspec.convert(training.reading(), Model | None)


def after(*seconds):
    """What is read after each second has shown a bar, or a list of them."""
    training = Training()
    for now, bars in enumerate(seconds):
        training.see(7, bars if isinstance(bars, list) else [bars], now)
    return read(training)


BARS = {
    "plain": ([bar(10, 100), bar(12, 100)], (12, 44, False)),
    "jumps to a checkpoint": ([bar(0, 100), bar(60, 100), bar(61, 100)], (61, 39, False)),
    "only the jump so far": ([bar(0, 100), bar(60, 100)], (60, None, False)),
    "nested": (
        [[bar(1, 4), bar(n, 10, began=2)] for n in (4, 5)],
        (37, 25, False),
    ),
    "a second inner bar": (
        [[bar(1, 4), bar(9, 10, began=2)], [bar(1, 4), bar(1, 10, began=3)]],
        (47, None, False),
    ),
    "epoch of epochs": ([bar(n, 10, "Epoch 2/4") for n in (4, 5)], (37, 25, False)),
    "epochs from zero": (
        [bar(9, 10, "Epoch 0/4"), bar(5, 10, "Epoch [1/4]", began=2)],
        (37, 4, False),
    ),
    "counts the epochs itself": ([bar(1, 4, "Epoch 2/4")], (25, None, False)),
    "one bar, renamed": ([bar(20, 100, "Epoch 1"), bar(30, 100, "Epoch 2")], (30, None, False)),
    "Lightning": (
        [bar(9, 10, "Epoch 2: "), bar(0, 10, "Epoch 2", began=2), bar(1, 10, "Epoch 3", began=2)],
        (10, 9, True),
    ),
    "unnamed epochs": ([bar(9, 10), bar(2, 10, began=2), bar(4, 10, began=2)], (40, 3, True)),
    "no total": ([bar(5, None)], (None, None, False)),
    "past its total": ([bar(15, 10)], (None, None, False)),
    "beside a validation": ([[bar(5, 10), bar(1, 2, "Validation", began=2)]], (50, None, False)),
}


@pytest.mark.parametrize(("seconds", "expected"), BARS.values(), ids=BARS)
def test_bars(seconds, expected):
    seen = after(*seconds)
    assert (seen.percent, seen.left, seen.in_epoch) == expected


@pytest.mark.parametrize(
    "other",
    [
        bar(5, 10, "model.safetensors", unit="B"),
        bar(5, 10, "Generating train split", unit=" examples"),
        bar(5, 10, "Loading checkpoint shards"),
        bar(5, 10, "Epoch 3 validation", "loss=9"),
        bar(0, 10),
    ],
)
def test_other_work_is_not_training(other):
    assert after(other) is None


def test_only_named_numbers_leave_a_bar():
    label, postfix = (
        "Epoch: 3 val_loss: 0.5",
        "v_num=1, loss=tensor(nan), lr=1e-5, key=7f3a, t=1:30",
    )
    seen = after(bar(1, 10, label, postfix))
    assert seen.metrics == {"val_loss": "0.5", "loss": "nan", "lr": "1e-5"}


def test_steps_that_were_skipped_at_speed_are_soon_forgotten():
    pace = Pace()
    for now in range(1, 20_000):
        pace.add(100 * min(now, 5) + now, now)
        if now in (12, 19_999):
            assert pace.seconds_for(50) == 50
    assert len(pace._points) < 200


def test_a_resumed_trainer_is_not_believed():
    training = Training()
    training.tell(0, None, {"total_steps": "1000"}, 0)
    assert read(training) is None
    for now, step in ((5, 805), (10, 810)):
        training.tell(step // 10, 2, {"current_step": str(step), "total_steps": "1000"}, now)
    training.see(7, [bar(3, 5, postfix="other=1")], 10)
    seen = read(training)
    assert (seen.percent, seen.left, seen.step, seen.source) == (81, 190, 810, "protocol")


def test_a_report_without_steps_keeps_its_estimate_or_gets_one():
    training = Training()
    training.tell(10, 777, {}, 0)
    assert read(training).left == 777
    training.tell(20, None, {}, 10)
    training.tell(30, None, {f"m{n}": "1" for n in range(99)} | {"loss": "2"}, 20)
    assert (read(training).left, read(training).metrics["loss"]) == (70, "2")


def test_the_lead_follows_one_pod_and_sends_less_often_as_time_goes():
    latest, sent = Latest(), []
    for now in range(3600):
        latest.take("worker-0", {"source": "tqdm", "step": now}, now)
        latest.take("worker-1", {"source": "tqdm", "step": -1}, now)
        sent += [latest.report()["training"]["step"]] * latest.should_send(now)
    assert sent[:3] == [0, 1, 2] and sent[-1] - sent[-2] == 15
    latest.take("worker-1", {"source": "protocol"}, 3600)
    assert latest.report()["training"] == {"source": "protocol"}


def started(pods, to, **env):
    script = 'echo "$KUBEFLOW_TRAINER_SERVER_URL"; cat "$KUBEFLOW_TRAINER_SERVER_TOKEN"; sleep 60'
    process = pods.start(["sh", "-c", script], to=to, env=env)
    url = urllib.parse.urlsplit(process.stdout.readline().strip())
    assert process.stdout.readline().strip()
    eventually(lambda: ask(to.control_port, "watch"))
    return process, url


def post(url, body, path=None):
    connection = http.client.HTTPConnection(url.netloc, timeout=10)
    connection.request(
        "POST", path or url.path, body if isinstance(body, str) else json.dumps(body)
    )
    answer = connection.getresponse()
    return answer.status, json.load(answer)


def training_at(to):
    return ask(to.control_port, "watch")["report"].get("training")


def test_a_members_report_reaches_the_lead_and_bad_ones_are_refused(pods):
    shared = {"replicas": {"master": 1, "worker": 1}, "star_port": unused_port()}
    lead, member = link(**shared), link("worker-0", **shared)
    started(pods, lead)
    _, url = started(pods, member)
    metrics = [{"name": "n" * 99, "value": "\ud800"}, {"name": "loss", "value": 0.5}]
    good = {"trainerStatus": {"progressPercentage": 42.5, "metrics": metrics}}
    for _ in range(300):  # more than strangers get in a second
        assert post(url, good) == (200, good)
    assert post(url, {})[0] == 200
    assert post(url, {"trainerStatus": {}}, "/status")[0] == 404
    for bad in ("{", "[]", "[" * 9000, {"trainerStatus": 1}, {"trainerStatus": {"metrics": [1]}}):
        assert post(url, bad)[0] == 422
    refused = post(url, {"trainerStatus": {"progressPercentage": 101}})[1]
    assert refused["message"] == "progressPercentage: got 101, must be a number from 0 to 100"
    with socket.create_connection((url.hostname, url.port)) as large:
        large.sendall(b"POST / HTTP/1.1\r\nContent-Length: 70000\r\n\r\n")
        assert large.recv(99).startswith(b"HTTP/1.1 413")
    seen = msgspec.convert(eventually(lambda: training_at(lead)), Model)
    assert (seen.percent, seen.metrics) == (42, {"n" * 64: "?", "loss": "0.5"})


def test_without_an_agent_a_report_is_refused_and_does_not_wait(pods):
    process, url = started(pods, link())
    os.kill(process.pid, signal.SIGSTOP)  # so that it starts no other
    os.kill(agent_of(process), signal.SIGKILL)

    def is_refused():
        with socket.socket() as client:
            return client.connect_ex((url.hostname, url.port))

    eventually(is_refused)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "http ,"),
        ({"HTTP_PROXY": "p", "NO_PROXY": "a"}, "http a,127.0.0.1,a"),
        ({"http_proxy": "p", "no_proxy": "*"}, "http *,"),
        ({"http_proxy": "p", "KUBEFLOW_TRAINER_SERVER_URL": ""}, ","),
    ],
)
def test_reports_avoid_a_proxy_and_the_jobs_own_url_is_kept(pods, env, expected):
    script = 'echo "${KUBEFLOW_TRAINER_SERVER_URL%%:*} $no_proxy,$NO_PROXY"'
    assert pods.run(["sh", "-c", script], env=env)[1].strip() == expected


def watched(pods, program):
    """Every reading that the lead sends. The program begins at a line of input."""
    to, path = link(), f"{environment('huggingface')}/bin:/usr/bin:/bin"
    command = ["python", "-c", f"input()\n{program}"]
    with (pods.scratch / "log").open("w") as log:
        env = {"PATH": path, "OMP_NUM_THREADS": "1"}
        process = pods.start(command, to=to, env=env, stdout=log, stderr=log)
    eventually(lambda: ask(to.control_port, "watch"))
    seen = []
    with Peer(to.control_port) as peer, pytest.raises(ConnectionResetError):
        peer.socket.settimeout(240)
        peer.send({"ask": "watch"})
        print(file=process.stdin, flush=True)
        while True:
            if told := peer.receive()["report"].get("training"):
                seen.append(msgspec.convert(told, Model))
    assert process.wait() == 0, (pods.scratch / "log").read_text()
    return seen


TQDM = """
import time, weakref
from tqdm.auto import tqdm
for _ in tqdm(range(10), unit="B"):
    time.sleep(0.1)
for _ in range(20):
    dropped = weakref.ref(tqdm(total=3, desc="Loading"))
    assert dropped() is None
bar = tqdm(range(40), desc="secret words")
for step in bar:
    time.sleep(0.1)
    bar.set_postfix(loss=1 / (step + 1), note="secret")
"""


@pytest.mark.frameworks
def test_a_real_bar_is_read_to_its_last_loss(pods):
    *during, last = watched(pods, TQDM)
    assert {told.steps for told in during} == {40} and during[0].percent < 100
    assert (last.percent, last.metrics, last.source) == (100, {"loss": "0.025"}, "tqdm")


TRAINER = """
import time, torch
from transformers import Trainer, TrainingArguments

class Model(torch.nn.Linear):
    pause, factor = 0, 1
    def forward(self, x):
        time.sleep(self.pause)
        return {"loss": super().forward(x).pow(2).mean() * self.factor}

def trainer(steps):
    arguments = TrainingArguments(
        "out", max_steps=steps, logging_steps=2, use_cpu=True, report_to="none", disable_tqdm=True
    )
    return Trainer(Model(2, 1), arguments, train_dataset=[{"x": torch.ones(2)}] * 8)

first = trainer(100)
first.callback_handler.callbacks[:] = first.callback_handler.callbacks[:1]  # it reports nothing
first.train()
Model.pause, Model.factor = 0.5, float("nan")
trainer(130).train(resume_from_checkpoint=True)
"""


@pytest.mark.frameworks
@pytest.mark.long
def test_the_real_trainer_reports_after_a_resume_and_hides_a_nan(pods):
    seen = watched(pods, TRAINER)
    first, *_, last = seen
    assert first.source == "protocol" and 100 < first.step < 130 and first.steps == 130
    estimated = next(told for told in seen if told.left)
    assert estimated.left >= int((130 - estimated.step) * 0.5)  # its own is a fifth of that
    assert (last.percent, diverged(last.metrics)) == (100, "grad_norm")
