#!/usr/bin/env bash
# Lints the given C++ and Python files, from the project's root. C++ needs a finished build in build/.
set -euo pipefail

PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/runnel/ruff/bin
cpp=() units=() hexagon=() python=() python_source=()
for file in "$@"; do
  [ -f "$file" ] || continue
  case $file in
    device/hexagon/*.cc | examples/bare/*.cc) cpp+=("$file") hexagon+=("$file") ;;
    *.cc) cpp+=("$file") units+=("$file") ;;
    *.h | *.c) cpp+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") python_source+=("$file") ;;
  esac
done

# A header is checked through a source file that includes it.
for header in "${cpp[@]}"; do
  [[ $header == *.h ]] || continue
  [[ $header != device/hexagon/linux.h ]] || { hexagon+=(device/hexagon/main.cc) && continue; }
  [[ $header != device/kernels/code_vectors.h ]] || hexagon+=(device/kernels/code_products.cc)
  included=${header#src/}
  included=${included#include/}
  included=${included#tf-compat/}
  pattern="#include \"${included#tests/}\""
  if [ ${#units[@]} -eq 0 ] || ! grep -qF "$pattern" "${units[@]}"; then
    mapfile -t -n 1 -O ${#units[@]} units < <(git grep -lF "$pattern" -- '*.cc' ':!device/hexagon' ':!examples/bare')
  fi
done

if [ ${#cpp[@]} -gt 0 ]; then
  clang-format --dry-run --Werror "${cpp[@]}"
fi
if [ ${#units[@]} -gt 0 ]; then
  # clang-tidy takes one file at a time, and cannot read GCC's precompiled headers.
  cmake --preset release -B build/lint -DRUNNEL_UNITY=OFF -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON > /dev/null
  cmake --build build/lint --target runnel_proto_sources > /dev/null
  printf '%s\n' "${units[@]}" | xargs -P "${JOBS:-$(nproc)}" -n 1 \
    clang-tidy -p build/lint --quiet --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
fi
if [ ${#hexagon[@]} -gt 0 ]; then
  mapfile -t flags < <(xargs -n 1 < device/hexagon/flags.txt)
  clang-tidy --quiet "${hexagon[@]}" -- "${flags[@]}" -I . -fno-caret-diagnostics
fi
if [ ${#python[@]} -gt 0 ]; then
  ruff check "${python[@]}"
  ruff format --check "${python[@]}"
fi
if [ ${#python_source[@]} -gt 0 ]; then
  mypy "${python_source[@]}"
fi
