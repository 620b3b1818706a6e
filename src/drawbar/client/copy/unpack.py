"""Unpacks a tar archive from a pod, which is not trusted, and moves the result into place.

Nothing is written through a link. Files go into a new folder that has none, links are made last,
and the move replaces a link that is already at the destination instead of following it.
"""

import itertools
import os
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from drawbar.kube.errors import KubeError

_END_BYTES = 2 * tarfile.BLOCKSIZE  # of zeros, after the last member
_CHUNK_BYTES = 1 << 20


class CutOff(KubeError):
    """The archive ended early, or is not one."""


@dataclass(slots=True)
class Unpacked:
    files: int = 0
    size: int = 0
    left_out: list[str] = field(default_factory=list)  # special files, and links that lead outside


def unpack(stream: IO[bytes], root: Path) -> Unpacked:
    """Create `root` from an archive of one file, or of a folder whose own name is `.`."""
    found, links = Unpacked(), {}
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for number, member in enumerate(archive):
                path = _inside(root, member.name)
                if number == 0 and member.isreg():
                    path = root
                elif path == root and not member.isdir():
                    raise CutOff("it is neither a file nor a folder")
                path.parent.mkdir(parents=True, exist_ok=True)
                if member.isdir():
                    path.mkdir(exist_ok=True)
                elif member.issym():
                    links[path] = member.linkname
                elif member.islnk() and (first := _inside(root, member.linkname)) in links:
                    links[path] = links[first]
                elif member.isreg() or member.islnk():
                    _write(archive, member, root, path)
                    found.files += 1
                    found.size += path.stat().st_size
                else:
                    found.left_out.append(str(path.relative_to(root)))
            # tarfile takes an archive that stops between two members for a whole one.
            assert archive.fileobj
            archive.fileobj.read(_END_BYTES)
            if archive.fileobj.tell() < archive.offset + _END_BYTES:
                raise CutOff("its end is missing")
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise CutOff(str(error)) from error
    found.left_out += _make_links(root, links)
    return found


def _inside(root: Path, name: str) -> Path:
    if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
        raise KubeError(f"the pod sent the name {name[:200]!r}, which is outside the destination")
    return root / path


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path, path: Path) -> None:
    if member.islnk():
        shutil.copy2(_inside(root, member.linkname), path)
        return
    content, mode = archive.extractfile(member), 0o666 if member.mode & 0o044 else 0o600
    assert content
    mode |= member.mode & 0o111
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        shutil.copyfileobj(content, file, _CHUNK_BYTES)
    os.utime(path, (member.mtime, member.mtime))


def _make_links(root: Path, links: dict[Path, str]) -> list[str]:
    """Make the links that stay within `root`, and name the others."""
    left_out = []
    for path, target in links.items():
        parts, relative = PurePosixPath(target).parts, path.relative_to(root)
        ups = len(list(itertools.takewhile("..".__eq__, parts)))
        # A later `..` could follow another link, and so rise further than it seems to.
        if target.startswith("/") or ups >= len(relative.parts) or ".." in parts[ups:]:
            left_out.append(str(relative))
        else:
            path.symlink_to(target)  # its parents were all made as folders
    return left_out


def move(root: Path, destination: Path) -> None:
    """Merge `root` into the destination. If a file and a folder clash, nothing is moved."""
    for source, target in list(_moves(root, destination)):
        source.replace(target)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    is_folder, has_folder = (path.is_dir() and not path.is_symlink() for path in (source, target))
    if is_folder and has_folder:
        for child in source.iterdir():
            yield from _moves(child, target / child.name)
    elif has_folder or (is_folder and os.path.lexists(target)):
        what = "a folder" if has_folder else "a link" if target.is_symlink() else "a file"
        raise KubeError(f"{target} is {what} here and not in the job; move it, or copy elsewhere")
    else:
        yield source, target
