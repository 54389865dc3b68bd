"""What pip installs works by itself, outside the checkout."""

import shutil
import sys

import pytest
from ranks import SOURCE, cpu_only, run_program


@cpu_only
def test_the_last_commit_installs_from_a_git_url(tmp_path):
    pytest.importorskip("mesonpy")
    if not (SOURCE / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    site = tmp_path / "site"
    quickly = [
        f"--config-settings=setup-args=-D{option}"
        for option in ("auto_features=disabled", "optimization=0")
    ]
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    install = ["-m", "pip", "install", "--target", site, *offline, *quickly, f"git+file://{SOURCE}"]
    run_program(sys.executable, *install, cwd=tmp_path, PYTHONPATH="")

    program = "import iris_shmem as m; print(m.__file__, m.iris(4096).array(3).sum())"
    output = run_program(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=site)
    assert output == f"{site}/iris_shmem/__init__.py 0.0\n"
    package, metadata = sorted(site.iterdir())
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    lines = (metadata / "METADATA").read_text().splitlines()
    required = [line for line in lines if line.startswith("Requires-Dist") and "extra" not in line]
    assert required == ["Requires-Dist: numpy>=1.23"]
    (extension,) = package.glob("*.so")
    exported = run_program("nm", "-D", "--defined-only", "--format=just-symbols", extension)
    assert exported.split() == ["PyInit__core"]
