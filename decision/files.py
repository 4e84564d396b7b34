"""Reading and replacing whole files, with errors that name the file."""

import fcntl
import glob
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from decision.errors import DataError, DecisionError


def read_text(path: Path, error: Callable[[str], DecisionError]) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from None
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text: save it as UTF-8") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to. It takes the file's place only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        if path.is_dir():  # or it would come out only at the end
            raise DataError(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as in_use:
            try:
                with suppress(OSError):  # some file systems have no locks
                    fcntl.flock(in_use, fcntl.LOCK_SH)
                yield draft
                _flush(draft)
                draft.replace(path)
                with suppress(OSError):  # the file is in place, and some file systems cannot flush a folder
                    _flush(path.parent)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as cause:
        raise DataError(f"cannot write {path}: {cause.strerror or cause}") from None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_drafts(path: Path) -> None:
    """Those that a killed process left behind. A living one has its own locked."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.partial"):
        with suppress(OSError), draft.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
