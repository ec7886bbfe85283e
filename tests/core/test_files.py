import os
import resource
import stat
import struct
from contextlib import contextmanager

import pytest

from tuner.core.errors import BadInput, CannotRun
from tuner.core.files import write_files

ACL = "system.posix_acl_access"


@contextmanager
def room_for(size_bytes):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("room_bytes", [0, 8, 100])
@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_full_disk_leaves_every_file_as_it_was_and_no_copy(tmp_path, room_bytes, hard_linked):
    small, large = tmp_path / "small", tmp_path / "large"
    small.write_text("old")
    large.write_text("the old values")
    if hard_linked:
        (tmp_path / "link").hardlink_to(large)
    before = contents(tmp_path)
    with pytest.raises(CannotRun, match="Free some disk space"), room_for(room_bytes):
        write_files({small: "new", tmp_path / "folder" / "fresh": "new", large: "x" * 1000})
    assert contents(tmp_path) == before


def test_mode_owner_and_links_are_kept(tmp_path):
    file, twin = tmp_path / "file", tmp_path / "twin"
    for path in (file, twin):
        path.write_text("the old text")
    file.chmod(0o751)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(file, *owner)
    os.utime(file, (0, 0))
    (tmp_path / "soft").symlink_to(file)
    (tmp_path / "hard").hardlink_to(twin)
    write_files({tmp_path / "soft": "né", tmp_path / "hard": "né"})
    assert contents(tmp_path) == {tmp_path / name: "né".encode() for name in ("file", "twin", "soft", "hard")}
    now = file.stat()
    assert (stat.S_IMODE(now.st_mode), now.st_uid, now.st_gid) == (0o751, *owner)
    assert now.st_mtime > 0
    assert (tmp_path / "soft").is_symlink()


def test_an_acl_is_kept(tmp_path):
    file, nobody = tmp_path / "file", 2**32 - 1
    file.write_text("old")
    entries = [(1, 6, nobody), (2, 4, 1234), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)]  # user 1234 may read
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(file, ACL, acl)
    except (AttributeError, OSError):
        pytest.skip("This file system has no ACLs.")
    write_files({file: "new"})
    assert (file.read_text(), os.getxattr(file, ACL)) == ("new", acl)


def test_a_read_only_file_is_refused_and_its_companions_are_not_written(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    file.chmod(0o444)
    with pytest.raises(BadInput, match="read-only"):
        write_files({tmp_path / "other": "new", file: "new"})
    assert contents(tmp_path) == {file: b"old"}


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="directory"):
        write_files({tmp_path / "other": "new", tmp_path: "new"})
    assert not contents(tmp_path)


def test_only_its_owner_can_read_a_new_private_file(tmp_path):
    write_files({tmp_path / "prompts": "mine"}, private=True)
    assert stat.S_IMODE((tmp_path / "prompts").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files({pipe: "through"})
        assert reader.read() == b"through"
