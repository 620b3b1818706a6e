"""A real `drawbar dashboard` process, and Chromium to look at it with."""

import contextlib
import os
import shutil
import subprocess

from playwright.sync_api import expect, sync_playwright

from tests.support.operator import DRAWBAR
from tests.support.tools import unavailable

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
_PATIENCE_MS = 60_000
_SHELL = "chromium-headless-shell"  # it opens a page with a sixth of the whole browser's CPU


def _find_chromium():
    names = (_SHELL, "chromium", "chromium-browser", "google-chrome")
    return os.environ.get("DRAWBAR_TEST_CHROMIUM") or next(
        filter(None, map(shutil.which, names)), ""
    )


@contextlib.contextmanager
def chromium():
    if not _find_chromium() and shutil.which("apt-get") and os.geteuid() == 0:
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for words in (["update"], ["install", "--yes", "--no-install-recommends", _SHELL]):
            subprocess.run(["apt-get", "-qq", *words], env=env, check=False)
    if not (program := _find_chromium()):
        unavailable("install Chromium, or name it in DRAWBAR_TEST_CHROMIUM")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


class Dashboard:
    """Use as `with Dashboard(kubeconfig, "-A") as dashboard:`."""

    def __init__(self, kubeconfig, *flags):
        command = [*DRAWBAR, "dashboard", f"--kubeconfig={kubeconfig}", "--port=0", *flags]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.communicate()[1]
        self.root, _, self.token = self.address.partition("/#token=")
        self.port = int(self.root.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()

    def url(self, path):
        return f"{self.root}{path}#token={self.token}"

    def stop(self):
        self.process.terminate()
        errors = self.process.communicate(timeout=60)[1]
        assert (self.process.returncode, errors.splitlines()[1:]) == (0, []), errors
