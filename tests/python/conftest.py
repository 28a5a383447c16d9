import contextlib
import errno
import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None, max_examples=300)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(autouse=os.name == "nt")
def _skip_without_links(tmp_path, monkeypatch):
    """Where no symbolic link can be made, a test ends at its first one. pytest has made its own, for `tmp_path`."""

    def symlink_to(link, target):
        with contextlib.suppress(OSError):
            os.symlink(target, link)
        if not link.is_symlink():
            pytest.skip("symbolic links need Windows' developer mode, and Wine has none")

    monkeypatch.setattr(Path, "symlink_to", symlink_to)


@pytest.fixture(autouse=os.name == "nt")
def _rewrite_mapped_files(monkeypatch):
    """Tests damage files that they have loaded. Windows lets them write to a mapped file, but not truncate it first."""
    truncate_and_write = Path.write_bytes

    def write_bytes(path, data):
        try:
            return truncate_and_write(path, data)
        except OSError as error:
            if error.errno != errno.EINVAL or not path.exists():
                raise
        if len(data) < path.stat().st_size:
            pytest.skip("Windows has no way to truncate a mapped file")
        with path.open("r+b") as file:
            return file.write(data)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
