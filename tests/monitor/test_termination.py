"""The exception that ended a program becomes its termination message, and nothing else does."""

import pytest

from drawbar.monitor.termination import traceback

RAISES = "def load():\n    raise KeyError('label')\nload()\n"


@pytest.fixture(autouse=True)
def program(tmp_path):
    (tmp_path / "train.py").write_text(RAISES)


def test_the_exception_is_written_as_a_traceback(pods):
    command, env = ["sh", "-ec", "python train.py; echo never"], {"RANK": "3"}
    plain = pods.run(command, env=env, wrapped=False)
    assert pods.run(command, env=env) == plain
    assert pods.message.read_text().replace(f"{pods.scratch}/", "") == (
        "[rank3]: Traceback (most recent call last):\n"
        '[rank3]:   File "train.py", line 2, in load\n'
        "[rank3]: KeyError: 'label'\n"
    )


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("python train.py; true", ""),
        ("python train.py; no-such-program", ""),
        ("python train.py; kill -9 $$$$", ""),
        ("python train.py; python -c 'import time; time.sleep(1); exit(1)'", ""),
        ("python -c 'try: import train\nexcept KeyError: exit(1)'", ""),
        ("printf mine > termination-log; python train.py", "mine"),
    ],
)
def test_the_message_is_left_alone(pods, script, left):
    pods.run(["sh", "-c", script])
    assert pods.message.read_text() == left


def test_a_missing_file_is_not_made(pods):
    pods.message.unlink()
    assert pods.run(["python", "train.py"])[0] == 1
    assert not pods.message.exists()


def test_the_message_is_bounded():
    long = "漢\n\udcff" * 3000
    text = traceback({"error": long, "rank": 99999, "frame": [long, 123456, long, True]})
    assert len(text.encode()) < 2048
    assert len(text.splitlines()) == 3
