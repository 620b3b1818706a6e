"""What `drawbar cp` makes of an archive, and of its own arguments."""

import contextlib
import io
import os
import subprocess
import tarfile
from pathlib import PurePosixPath

import pytest

from drawbar.cli.copy_files import read_arguments
from drawbar.client.copy.unpack import CutOff, move, unpack
from drawbar.kube.errors import KubeError
from drawbar.model.volumes import lasting_mount, mounts_of
from tests.support.commands import write_files


def member(name, kind=tarfile.REGTYPE, target="", mode=0o644):
    made = tarfile.TarInfo(name)
    made.type, made.linkname, made.mode = kind, target, mode
    return made


def link(name, target):
    return member(name, tarfile.SYMTYPE, target)


def archive(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for each in (member(".", tarfile.DIRTYPE), *members):
            each.size = 3 * each.isreg()
            tar.addfile(each, io.BytesIO(b"new"))
    return io.BytesIO(packed.getvalue())


def tree(folder):
    def content(path):
        return f"-> {path.readlink()}" if path.is_symlink() else path.read_text()

    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(folder)): content(path) for path in found}


def test_the_systems_tar_arrives_with_odd_names_modes_times_and_links(tmp_path):
    odd = os.fsdecode(b"a b/-\xff\n" + b"x" * 150)
    write_files(tmp_path / "out", {odd: "odd", "step-2/model": "2", "run.sh": "true", "key": "k"})
    (tmp_path / "out/empty").mkdir()
    (tmp_path / "out/run.sh").chmod(0o4755)
    (tmp_path / "out/key").chmod(0o600)
    (tmp_path / "out/latest").symlink_to("step-2")
    (tmp_path / "out/best").hardlink_to(tmp_path / "out/step-2/model")
    os.utime(tmp_path / "out/run.sh", (5000, 5000))
    os.mkfifo(tmp_path / "out/pipe")
    packed = subprocess.check_output(["tar", "-cf", "-", "."], cwd=tmp_path / "out")
    found = unpack(io.BytesIO(packed), copy := tmp_path / "copy")
    assert tree(copy) == tree(tmp_path / "out")
    assert (found.files, found.size, found.left_out) == (5, 10, ["pipe"])
    script = (copy / "run.sh").stat()
    assert (script.st_mode & 0o7100, script.st_mtime) == (0o100, 5000)
    assert (copy / "key").stat().st_mode & 0o777 == 0o600
    assert (copy / "empty").is_dir()


@pytest.mark.parametrize(
    "members",
    [
        [member("../beside")],
        [member("a/../../beside")],
        [member("{top}/beside")],
        [link("up", ".."), member("up/beside")],
        [link("up", "{top}"), link("up/beside", "x")],
        [link("own", "../beside"), member("own")],
        [member("copy", tarfile.LNKTYPE, "../beside")],
        [link("up", ".."), member("copy", tarfile.LNKTYPE, "up/beside")],
        [link(".", "..")],
    ],
)
def test_nothing_outside_is_written_or_read(tmp_path, members):
    write_files(tmp_path, {"beside": "old"})
    for each in members:
        each.name, each.linkname = (t.format(top=tmp_path) for t in (each.name, each.linkname))
    with contextlib.suppress(KubeError, OSError):  # refused, or the link is left out
        unpack(archive(*members), tmp_path / "root")
    assert {k: v for k, v in tree(tmp_path).items() if "old" in v} == {"beside": "old"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["beside", "root"]


def test_links_that_lead_outside_are_left_out(tmp_path):
    out = [link("up", ".."), link("etc", "/etc"), link("through", "here/..")]
    out += [link("by-name", "../root/here"), link("a/far", "../here/../x")]
    found = unpack(archive(link("here", "."), link("a/b", "../c"), *out), tmp_path / "root")
    assert sorted(found.left_out) == sorted(each.name for each in out)
    assert tree(tmp_path / "root") == {"here": "-> .", "a/b": "-> ../c"}


@pytest.mark.parametrize("size", [0, 100, 512, 1025, 1536, 2048])
def test_an_archive_that_is_cut_off_anywhere_is_refused(tmp_path, size):
    whole = archive(member("a")).getvalue()
    assert unpack(io.BytesIO(whole[:2560]), tmp_path / "whole").files == 1
    with pytest.raises(CutOff):
        unpack(io.BytesIO(whole[:size]), tmp_path / "root")


def test_a_second_copy_merges_and_replaces_a_link_without_following_it(tmp_path):
    write_files(tmp_path, {"beside": "old", "to/a/old": "old", "to/a/b": "old"})
    (tmp_path / "to/c").symlink_to("../beside")
    unpack(archive(member("a/b"), member("c")), tmp_path / "root")
    move(tmp_path / "root", tmp_path / "to")
    assert tree(tmp_path) == {"beside": "old", "to/a/old": "old", "to/a/b": "new", "to/c": "new"}


@pytest.mark.parametrize(("name", "what"), [("up/x", "link"), ("f/x", "file"), ("d", "folder")])
def test_a_clash_moves_nothing(tmp_path, name, what):
    write_files(tmp_path / "to", {"f": "old", "d/kept": "old"})
    (tmp_path / "to/up").symlink_to("d")
    before = tree(tmp_path / "to")
    unpack(archive(member("a"), member(name), member("z")), tmp_path / "root")
    with pytest.raises(KubeError, match=f"is a {what} here"):
        move(tmp_path / "root", tmp_path / "to")
    assert tree(tmp_path / "to") == before


@pytest.mark.parametrize(
    ("source", "destination", "target"),
    [
        ("job:/out/model", ".", "model"),
        ("job:/out/model/", "new", "new"),
        ("job:/out/.", ".", ""),
        ("job:/out/..", ".", ""),
        ("job:/", ".", ""),
        ("mpijob/job:a:b", ".", "a:b"),
    ],
)
def test_the_copy_is_named_as_cp_would(tmp_path, source, destination, target):
    assert read_arguments(source, str(tmp_path / destination))[2] == tmp_path / target


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["job", "."], "as in train:/out/model"),
        (["data.csv", "job:/data"], "to send files to a job"),
        (["job:/out", "a/b"], "there is no folder a;"),
        (["job:/out", ""], "DEST is empty"),
        (["job:/out", "/dev/null"], "neither a file nor a folder"),
    ],
)
def test_bad_arguments_need_no_cluster(drawbar, words, error):
    assert error in drawbar("cp", *words, status=2).stderr


@pytest.mark.parametrize(
    ("path", "volume"),
    [("/out", "claim"), ("/out/a", "claim"), ("/out/tmp/a", None), ("/outer", None), ("/", None)],
)
def test_only_the_innermost_mount_decides_whether_a_path_lasts(path, volume):
    pod = {"volumes": [{"name": "claim", "persistentVolumeClaim": {}}, {"name": "scratch"}]}
    mounts = [{"name": "scratch", "mountPath": "/out/tmp"}, {"name": "claim", "mountPath": "/out/"}]
    found = lasting_mount(mounts_of(pod, {"volumeMounts": mounts}), PurePosixPath(path))
    assert (found and found.volume["name"]) == volume
