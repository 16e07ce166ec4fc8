#!/usr/bin/env bash
# Installs whatever is missing of the Debian 12 packages for one job. With `--list` after the job, it prints them.
set -euo pipefail

case ${1:-} in
  build)
    packages=(g++ cmake ninja-build ccache mold pkg-config
      libabsl-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev libnuma-dev
      libprotobuf-dev protobuf-compiler libgrpc++-dev libucx-dev prometheus-cpp-dev
      libboost1.81-dev libssl-dev libsimdjson-dev
      libhwy-dev libeigen3-dev
      libisal-dev libsnappy-dev zlib1g-dev libminizip-dev libleveldb-dev libfarmhash-dev libre2-dev libutf8proc-dev
      libicu-dev libjpeg62-turbo-dev libpng-dev libgif-dev libcurl4-openssl-dev libsqlite3-dev
      libgtest-dev libgmock-dev openssl)
    ;;
  hexagon) packages=(clang-19 lld-19 qemu-user) ;;
  deb) packages=(dpkg-dev file) ;;
  wheel) packages=(patchelf python3) ;;
  test) packages=(curl dpkg-dev file git locales patchelf python3-numpy python3-pytest python3-venv) ;;
  aarch64) packages=(g++-aarch64-linux-gnu qemu-user) ;;
  fuzz) packages=(clang-14 libclang-rt-14-dev llvm-14) ;;
  lint) packages=(clang-format clang-tidy libclang-rt-14-dev mypy) ;;
  *)
    echo "usage: $0 build|test|deb|wheel|hexagon|aarch64|fuzz|lint [--list]" >&2
    exit 2
    ;;
esac

if [ "${2:-}" = --list ]; then
  printf '%s\n' "${packages[@]}"
  exit 0
fi

if ! command -v apt-get > /dev/null; then
  echo "There is no apt-get here, so these packages are taken to be installed: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

# Debian 12 has no ruff. tools/lint.sh looks in this folder too.
ruff_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/runnel/ruff
if [ "$1" = lint ] && ! command -v ruff > /dev/null && [ ! -x "$ruff_prefix/bin/ruff" ]; then
  if ! command -v micromamba > /dev/null; then
    echo "Linting needs ruff: install it, or install micromamba and run this again." >&2
    exit 1
  fi
  micromamba create -y -q -p "$ruff_prefix" -c conda-forge ruff
fi
