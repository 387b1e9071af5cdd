import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from support.commands import ROOT, case_study, sets

pytestmark = pytest.mark.slow


def run(*argv, cwd):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_runs_outside_the_checkout_and_holds_no_site(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    leave_out = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=leave_out)
    (source / "config" / "site.yaml").write_text("name: private\n")
    run(sys.executable, "-m", "build", "--outdir", tmp_path, source, cwd=tmp_path)  # through the sdist
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("*.whl")
    assert "opd/config/site.yaml" not in zipfile.ZipFile(wheel).namelist()

    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-deps", wheel, cwd=tmp_path)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])  # ours, so that nothing is downloaded
    assert str(packages) in run(venv / "bin" / "python", "-c", "import opd; print(opd.__file__)", cwd=tmp_path)
    assert "identical" in run(venv / "bin" / "opd", "data", cwd=tmp_path)
    run(venv / "bin" / "opd", "run", "reference", "local", *sets(updates=2, benchmark__samples=1), cwd=tmp_path)
    assert len(case_study(tmp_path / "runs" / "reference-local-mini")["updates"]) == 2
