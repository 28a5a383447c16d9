"""Our wheel and the example project's, installed in a clean environment without NumPy or a network."""

import shutil
import subprocess
import sys
import venv

import pytest

from support import ROOT, linux_only, not_under_qemu

pytestmark = [linux_only, not_under_qemu("it has no compiler; `make test-wheels` installs the wheels there")]

MAPPED_FILES = """
import {module}
for tensor in {module}.{load}().state_dict().values():
    for line in open("/proc/self/maps"):
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            print(tensor.storage_kind, line.split(maxsplit=5)[-1].strip())
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A function that runs the clean environment's Python, and that environment's packages."""
    folder = tmp_path_factory.mktemp("wheels").resolve()
    project = shutil.copytree(ROOT / "examples/ship_a_model", folder / "project")
    pip = (sys.executable, "-m", "pip")
    run(sys.executable, "-m", "maturin", "build", "--locked", "--profile", "quick", "--out", folder, cwd=ROOT)
    run(sys.executable, "train.py", cwd=project)
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", project, cwd=folder)
    shutil.rmtree(project)

    venv.create(folder / "clean")
    python = folder / "clean/bin/python"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", *folder.glob("*.whl"), cwd=folder)
    return lambda *arguments: run(python, "-I", *arguments, cwd=folder), next(folder.glob("clean/lib/*/site-packages"))


def test_the_example_project_runs_on_weights_mapped_from_its_package(installed):
    python, packages = installed
    assert float(python("-c", "import sine_model; print(sine_model.predict(1))")) == pytest.approx(0.8415, abs=1e-3)
    sources = python("-c", MAPPED_FILES.format(module="sine_model", load="pretrained")).splitlines()
    assert sources == [f"mapped {packages}/sine_model/weights.bpk"] * 3


def test_the_demo_classifies_digits_on_weights_mapped_from_our_package(installed):
    python, packages = installed
    output = python("-m", "fatwood", "demo")
    right, _, count = output.partition("Right on ")[2].split()[:3]
    assert int(right) > 0.98 * int(count) > 300
    assert "raises ChecksumError for layers." in output
    weights = packages / "fatwood/demo/classifier.bpk"
    assert weights.stat().st_size < 200_000
    sources = python("-c", MAPPED_FILES.format(module="fatwood.demo", load="load_classifier")).splitlines()
    assert sources == [f"mapped {weights}"] * 14
