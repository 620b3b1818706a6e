"""The dashboard over real pods that train, fail, resume from a checkpoint and then hang."""

import re

import pytest
from playwright.sync_api import expect

from tests.cluster.troubles import pytorch
from tests.dashboard.browser import Dashboard, chromium
from tests.support.cluster.fitting import fit
from tests.support.environments import environment
from tests.support.jobs import role

pytestmark = [pytest.mark.cluster, pytest.mark.frameworks, pytest.mark.long]

TRAIN = """
import os, threading, time
import torch, torch.distributed as dist
from tqdm import tqdm

dist.init_process_group("gloo")
rank, attempt = dist.get_rank(), int(os.environ["DRAWBAR_ATTEMPT"])
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer, first = torch.optim.SGD(model.parameters(), lr=0.003), 0
if attempt:
    model.load_state_dict(torch.load("/out/model.pt"))
    first = 200
print(f"rank {rank} begins at step {first}", flush=True)
torch.manual_seed(rank)

def load_batch(step):
    time.sleep(0.1)
    if (rank, attempt, step) == (1, 0, 270):
        raise KeyError("label")
    if rank == 1 and os.path.exists("/out/hang"):
        threading.Event().wait()
    return torch.randn(32, 16)

bar = tqdm(range(first, 2000), initial=first, total=2000, disable=rank > 0)
for step in bar:
    x = load_batch(step)
    loss = (model(x).squeeze() - x.sum(1)).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    bar.set_postfix(loss=loss.item(), grad_norm=model.module.weight.grad.norm().item())
    optimizer.step()
    if (rank, attempt, step) == (0, 0, 200):
        torch.save(model.state_dict(), "/out/model.pt")
"""


def submitted(cluster, submit, folder):
    (folder / "train.py").write_text(TRAIN)
    pod = {"terminationGracePeriodSeconds": 1}
    own = {"command": ["python", "train.py"], "resources": {"limits": {"memory": "2Gi"}}}
    roles = [role(1, "OnFailure", pod=pod, **own) for _ in range(2)]
    job = pytorch(*roles, name="resnet", settings={"monitor": "true"})
    where = {"environment": environment("huggingface"), "folder": folder}
    where |= {"writable": {"/out": folder}, "spread": True}
    return submit(lambda namespace: fit(cluster, namespace, job, **where))


def test_the_plot_the_logs_and_the_stacks(drawbar_cluster, submit, tmp_path):
    job = submitted(drawbar_cluster, submit, tmp_path)
    with chromium() as browser, Dashboard(job.cluster.kubeconfig, "-n", job.namespace) as dashboard:
        page, address = (
            browser.new_page(),
            dashboard.url(f"/jobs/{job.namespace}/pytorchjob/resnet"),
        )
        page.goto(address)
        job.until(lambda: job.status()["progress"]["attempt"])
        expect(page.locator(".plot polyline")).to_have_count(2)
        expect(page.locator(".far")).to_contain_text(re.compile(r"\d+%.* left · step \d+ of 2,000"))
        expect(page.locator("#log-state")).not_to_contain_text("went with its pod")
        page.reload()
        failure = re.compile("resnet-worker-0 .*KeyError: 'label'.* rank 1")
        expect(page.locator("#log p")).to_have_text(["Attempt 0", failure, "Attempt 1"])
        expect(page.locator("#log")).to_contain_text("rank 0 begins at step 0")
        expect(page.locator("#bar")).to_contain_text(re.compile(r"\d+/2000 .*loss="))

        (tmp_path / "hang").touch()
        expect(page.locator("#heading .state")).to_have_text("Stuck")
        expect(page.locator(".report")).to_contain_text("for rank 1")
        expect(page.locator(".stack").first).to_contain_text(
            re.compile(r"train.py:\d+ in load_batch")
        )
