"""Files that are truncated or rewritten in place while they are in use, as `cp` does."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest

import fatwood as fw
from support import assert_same, linux_only, needs_unix, not_under_qemu, run_python
from support.faults import numbered

needs_change_time = needs_unix("change time that a copy must move")

TRUNCATED_MEANWHILE = """
    import os, sys
    import fatwood as fw
    from fatwood import nn

    path, new = sys.argv[1:]
    model = nn.ParameterList(fw.Parameter(fw.zeros(600, 600)) for _ in range(4))
    model.save(path, durable=False)

    def progress(done, total):
        os.truncate(path, 4096)

    try:
        {}
    except fw.FormatError as error:
        print(error.file)
"""


@pytest.mark.parametrize(
    "work",
    [
        "fw.load(path, dtype='float16', progress=progress)",
        "fw.load(path, verify=True, progress=progress)",
        "fw.load(path, zero_copy=False, progress=progress)",
        "fw.verify(path, progress=progress)",
        "fw.convert(path, new, progress=progress)",
        "fw.convert(path, new, quantize=8, quantize_filter='.', progress=progress)",
        "fw.save(fw.open(path), new, progress=progress)",
        "store = fw.open(path); os.truncate(path, 4096); model.load_state_dict(store)",
        pytest.param(
            "state = fw.load(path); os.truncate(path, 4096); state['3'].sum()",
            marks=[needs_unix("way to truncate a mapped file"), not_under_qemu("madvise reports no lost page")],
        ),
    ],
)
def test_work_on_a_truncated_file_raises(path, work):
    assert run_python(TRUNCATED_MEANWHILE.format(work), path, path.with_name("new.bpk")) == str(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.fixture
def versions(tmp_path):
    """Two files of one length and modification time."""
    paths = [tmp_path / f"{number}.bpk" for number in (1, 2)]
    for number, path in enumerate(paths, 1):
        fw.save(numbered(number), path, durable=False)
        os.utime(path, (1, 1))
    return paths


@needs_change_time
@pytest.mark.parametrize("options", [{}, {"zero_copy": False}, {"verify": False}])
@pytest.mark.parametrize("replace", [shutil.copy2, lambda new, old: subprocess.run(["cp", "-p", new, old], check=True)])
def test_a_rewrite_that_keeps_the_modification_time_is_noticed(versions, replace, options):
    old, new = versions
    store = fw.open(old, **options)
    assert store["a"].to_tensor()[0] == 1
    replace(new, old)
    with pytest.raises(fw.FormatError, match="changed"):
        store["b"].to_tensor()


@pytest.mark.parametrize(
    "change",
    [
        lambda old, new: old.chmod(0o400),
        lambda old, new: os.link(old, old.with_name("link")),
        lambda old, new: old.rename(old.with_name("renamed")),
        pytest.param(lambda old, new: new.replace(old), marks=needs_unix("`os.replace` of an open file")),
        lambda old, new: old.unlink(),
    ],
    ids=["chmod", "link", "rename", "replace", "unlink"],
)
def test_a_change_that_leaves_the_bytes_alone_does_not_end_a_store(versions, change):
    store = fw.open(versions[0])
    change(*versions)
    assert_same(store["b"].to_tensor(), np.full(1000, 1))


@needs_change_time
def test_a_rewrite_that_also_changes_the_mode_is_noticed(versions):
    old, new = versions
    store = fw.open(old, verify=False)
    store["a"].to_tensor()
    new.chmod(0o604)
    time.sleep(0.02)  # The kernel's clock for files ticks every few milliseconds.
    shutil.copy2(new, old)
    time.sleep(0.02)
    with pytest.raises(fw.FormatError, match="changed"):
        store["b"].to_tensor()


@needs_change_time
def test_a_rewrite_after_a_harmless_change_is_noticed(versions):
    old, new = versions
    store = fw.open(old)
    old.chmod(0o640)
    store["a"].to_tensor()
    new.chmod(0o640)
    shutil.copy2(new, old)
    with pytest.raises(fw.FormatError, match="changed"):
        store["b"].to_tensor()


@linux_only
def test_repeated_fetches_leave_the_process_half_of_its_mappings(path):
    fw.save({"bias": fw.ones(4)}, path)
    code = """
        import os, sys
        import fatwood as fw

        snapshot, descriptors = fw.open(sys.argv[1])["bias"], len(os.listdir("/proc/self/fd"))
        kept = [snapshot.to_tensor() for _ in range(20_000)]
        kept[0].zero_()
        assert all(tensor[0] == 1 for tensor in (kept[1], kept[-1]))
        assert len(os.listdir("/proc/self/fd")) == descriptors
        print(kept[0].storage_kind, kept[-1].storage_kind, sum(sys.argv[1] in line for line in open("/proc/self/maps")))
        del kept
        print(snapshot.to_tensor().storage_kind)
    """
    assert run_python(code, path).split() == ["mapped", "owned", "32768", "mapped"]
