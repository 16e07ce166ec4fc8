"""Builds the wheel, for `make wheel` and as the backend that pip calls on a checkout.

The wheel holds the Python package, the program, librunnel and every library that those load, apart from the C
and C++ runtimes. The copies get names of their own, so that they clash with none that a host has loaded.
"""

import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_program(scratch: Path) -> Path:
    """RUNNEL_BUILD_DIR names a folder that is already built. Otherwise this takes some minutes."""
    if built := os.environ.get("RUNNEL_BUILD_DIR"):
        return Path(built).resolve()
    folder = scratch / "build"
    options = ["-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", "-DBUILD_TESTING=OFF"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "runnel"], check=True)
    return folder


def libraries_of(binary: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARY.match(name)}


def bundle(build: Path, folder: Path) -> list[Path]:
    """Returns where the libraries of others came from."""
    # ICU is opened by name on first use, so no scan finds it, and it keeps that name.
    icu = (Path(output_of("pkg-config", "--variable=libdir", "icu-uc").strip()) / "libicuuc.so").resolve()
    opened = {output_of("patchelf", "--print-soname", icu).strip(): icu}
    linked = libraries_of(build / "librunnel.so.0") | libraries_of(icu)
    renamed = {
        name: name.replace(".so", f"-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.so", 1)
        for name, path in linked.items()
    }
    folder.mkdir()
    for name, path in (
        linked | opened | {name: build / name for name in ("librunnel.so.0", "runnel")}
    ).items():
        copy = shutil.copy(path, folder / renamed.get(name, name))
        output_of("strip", "--strip-unneeded", copy)
        needed = [name for name in output_of("patchelf", "--print-needed", copy).split() if name in renamed]
        for old in needed:
            output_of("patchelf", "--replace-needed", old, renamed[old], copy)
        if name in renamed:
            output_of("patchelf", "--set-soname", renamed[name], copy)
        output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", copy)
    return [*linked.values(), icu]


def copy_licences(libraries: list[Path], folder: Path) -> None:
    """As Debian's packages state them."""
    folder.mkdir()
    shutil.copy(ROOT / "LICENSE", folder / "runnel")
    if not shutil.which("dpkg-query"):
        print("There is no dpkg here, so the wheel lacks its libraries' licences.", file=sys.stderr)
        return
    owners = output_of("dpkg-query", "--search", *(f"*/{path.resolve().name}" for path in libraries))
    for package in {line.split(":")[0] for line in owners.splitlines()}:
        # An image may have been built without its documents.
        if (terms := Path("/usr/share/doc", package, "copyright")).exists():
            shutil.copy(terms, folder / package)


def write_metadata(folder: Path, tag: str) -> None:
    fields = [("Metadata-Version", "2.1"), ("Name", PROJECT["name"]), ("Version", PROJECT["version"])]
    fields += [("Summary", PROJECT["description"]), ("License", PROJECT["license"]["text"])]
    fields += [("Requires-Python", PROJECT["requires-python"])]
    fields += [("Requires-Dist", name) for name in PROJECT["dependencies"]]
    (folder / "METADATA").write_text("".join(f"{key}: {value}\n" for key, value in fields))
    (folder / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: runnel\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    (folder / "entry_points.txt").write_text("[console_scripts]\nrunnel = runnel.__main__:main\n")


def archive(tree: Path, record: Path, wheel: Path) -> None:
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as file:
        for path in sorted(path for path in tree.rglob("*") if path.is_file()):
            file.write(path, path.relative_to(tree))
            digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).decode().rstrip("=")
            lines.append(f"{path.relative_to(tree)},sha256={digest},{path.stat().st_size}\n")
        file.writestr(str(record.relative_to(tree)), "".join(lines) + f"{record.relative_to(tree)},,\n")


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if not shutil.which("patchelf"):
        sys.exit(
            "The wheel needs patchelf and the build's packages; run tools/install_packages.sh build and wheel"
        )
    glibc = "_".join(platform.libc_ver()[1].split(".")[:2])
    tag = f"py3-none-manylinux_{glibc}_{platform.machine()}"
    stem = f"{PROJECT['name']}-{PROJECT['version']}"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        shutil.copytree(ROOT / "python/runnel", tree / "runnel", ignore=shutil.ignore_patterns("__pycache__"))
        libraries = bundle(build_program(Path(scratch)), tree / "runnel/libs")
        (info := tree / f"{stem}.dist-info").mkdir()
        copy_licences(libraries, info / "licenses")
        write_metadata(info, tag)
        archive(tree, info / "RECORD", Path(wheel_directory, f"{stem}-{tag}.whl"))
    return f"{stem}-{tag}.whl"


if __name__ == "__main__":
    print(Path(sys.argv[1], build_wheel(sys.argv[1])))
