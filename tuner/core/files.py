"""Reading users' files as text, and writing them whole or not at all."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import webencodings

from tuner.core.errors import BadInput, CannotRun, TunerError

MAX_FILE_MIB = 256  # a prompt file of some thousand 20K-token prompts


def read_bytes(path: Path, limit_mib: int = MAX_FILE_MIB) -> bytes:
    limit_bytes = limit_mib * 2**20
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = file.read((size or limit_bytes) + 1) if size <= limit_bytes else b""  # a pipe has no size
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
    if max(size, len(data)) > limit_bytes:
        raise BadInput(f"{path} is larger than {limit_mib} MiB.", "Give a smaller file.")
    return data


def decode(data: bytes, source: object) -> tuple[str, str]:
    """The text, without its byte-order mark, and the name of its encoding."""
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{source}, line {line}: this is not UTF-8 text.", "Save the file as UTF-8.") from error
    return text, encoding.name


def read_text(path: Path, limit_mib: int = MAX_FILE_MIB) -> str:
    return decode(read_bytes(path, limit_mib), path)[0]


def write_files(contents: Mapping[Path, str | bytes], *, private: bool = False) -> None:
    """Write all of these files, text as UTF-8, or leave every one as it was.

    A file that exists keeps its mode, owner, ACLs and links. With `private`, only its owner can read a new one.
    """
    try:
        with ExitStack() as undo:
            staged = []
            for path, content in contents.items():
                data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
                staged.append((path, data, _stage(path, data, private, undo)))
            for path, data, draft in staged:
                _commit(path, data, draft, undo)
            undo.pop_all()
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: object, error: OSError) -> TunerError:
    cause = f"Cannot write {path}: {error.strerror}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return CannotRun(cause, "Free some disk space or raise the limit, and run the command again.")
    return BadInput(cause, "Check the path and its permissions.")


def _stage(path: Path, data: bytes, private: bool, undo: ExitStack) -> Path | None:
    """A finished draft beside the file, or None where a draft could not take the file's place unnoticed."""
    old = path.stat() if path.exists() else None
    if old and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):  # to root, every file is writable
        raise BadInput(f"{path} is read-only.", "Make it writable, or write to another file.")
    if old and (old.st_nlink > 1 or not stat.S_ISREG(old.st_mode) or os.name == "nt"):
        return None
    target = Path(os.path.realpath(path))
    for folder in reversed(target.parents):
        if not folder.exists():
            folder.mkdir()
            undo.callback(_remove_if_empty, folder)
    draft = target.with_name(f".tuner-{secrets.token_hex(8)}")
    try:
        draft.touch(0o600 if private or old else 0o666, exist_ok=False)
        undo.callback(draft.unlink, missing_ok=True)
        if old:
            os.chown(draft, old.st_uid, old.st_gid)
            with suppress(AttributeError, OSError):  # the ACL that it got from its folder; only Linux has the call
                os.removexattr(draft, "system.posix_acl_access")
            shutil.copystat(target, draft)
        _overwrite(draft, data)
    except PermissionError:  # the file may be written, but its folder or the file itself is somebody else's
        if not old:
            raise
        draft.unlink(missing_ok=True)
        return None
    return draft


def _commit(path: Path, data: bytes, draft: Path | None, undo: ExitStack) -> None:
    target = Path(os.path.realpath(path))
    if path.is_file():
        undo.callback(_restore, path, path.read_bytes())
    elif draft:
        undo.callback(target.unlink, missing_ok=True)
    else:  # a pipe or a device
        path.write_bytes(data)
        return
    if draft:
        try:
            draft.replace(target)
            return
        except OSError as error:
            if error.errno != errno.EBUSY:  # the file is mounted into a container
                raise
            draft.unlink()
    _overwrite(path, data)


def _overwrite(path: Path, data: bytes) -> None:
    """The file is cut last, so that on a full disk there is still room to put its old content back."""
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _restore(path: Path, data: bytes) -> None:
    if path.read_bytes() != data:
        _overwrite(path, data)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
