import os
import shutil
import sys

import pytest

from product import BUILD, DIGITS, ROOT, run

READ = """
import re, sys, numpy, runnel
print(runnel.Model(sys.argv[1] + "/model").run({"images": numpy.load(sys.argv[1] + "/images.npy")})["digit"])
print(*set(re.findall(r"/.*lib(?:grpc|protobuf|hwy|runnel).*", open("/proc/self/maps").read())), sep="\\n")
"""


@pytest.mark.skipif(not shutil.which("patchelf"), reason="run tools/install_packages.sh wheel")
def test_the_wheel_runs_a_model_with_its_own_libraries(tmp_path):
    built = {"PATH": os.environ["PATH"], "RUNNEL_BUILD_DIR": str(BUILD)}
    wheel = run(sys.executable, "-B", ROOT / "packaging/wheel_backend.py", tmp_path, env=built).strip()
    shutil.unpack_archive(wheel, tmp_path, "zip")
    digits, *libraries = run(sys.executable, "-c", READ, DIGITS, env={}, cwd=tmp_path).splitlines()
    assert digits == "[3 1 4 1 5 9 2 6]"
    assert len(libraries) >= 4
    assert all(path.startswith(str(tmp_path)) for path in libraries)
