"""What pip installs works by itself, outside the checkout."""

import re
import shutil
import sys

import pytest
from ranks import SOURCE, cpu_only, run_program


@cpu_only
def test_the_last_commit_makes_a_wheel_that_needs_no_library_of_the_system(tmp_path):
    pytest.importorskip("mesonpy")
    if not (SOURCE / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    site = tmp_path / "site"
    quickly = ["-Dauto_features=disabled", "-Dhwloc=enabled", "-Doptimization=0"]
    run_program(SOURCE / "scripts/wheel", "dist", f"git+file://{SOURCE}", *quickly, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*manylinux*.whl")
    install = ["-m", "pip", "install", "--target", site, "--no-index", "--no-deps", wheel]
    run_program(sys.executable, *install, cwd=tmp_path, PYTHONPATH="")

    (extension,) = site.glob("iris_shmem/*.so")
    found = re.findall(r"(\S+?)\.so\S* => (\S+)", run_program("ldd", extension))
    outside = {name for name, path in found if not path.startswith(str(site))}
    assert outside <= {"libc", "libm", "libdl", "libpthread"}
    assert any("hwloc" in name for name, _ in found)
    program = (
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('iris', store=dist.HashStore(), rank=0, world_size=1)\n"
        "dist.all_gather_single(out := torch.zeros(1), torch.ones(1))\n"
        "print(out.item())"
    )
    assert "1.0\n" in run_program(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=site)

    program = "import iris_shmem as m; print(m.__file__, m.iris(4096).array(3).sum())"
    output = run_program(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=site)
    assert output == f"{site}/iris_shmem/__init__.py 0.0\n"
    package, (metadata,) = site / "iris_shmem", site.glob("*.dist-info")
    program = (
        "import mooncake.engine as m, importlib.metadata as d; print(m.__name__, d.version('nixl'))"
    )
    command = (site / "bin/iris-run", sys.executable, "-c", program)
    output = run_program(*command, cwd=tmp_path, PYTHONPATH=site)
    assert output == "iris_shmem.mooncake.engine 1.5.2+iris\n"
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    lines = (metadata / "METADATA").read_text().splitlines()
    required = [line for line in lines if line.startswith("Requires-Dist") and "extra" not in line]
    assert required == ["Requires-Dist: numpy>=1.23"]
    exported = run_program("nm", "-D", "--defined-only", "--format=just-symbols", extension)
    assert exported.split() == ["PyInit__core"]
