#!/usr/bin/env bash
# Runs the named fuzz targets, or all, for FUZZ_SECONDS each. It needs finished builds in build/ and build-fuzz/.
# What a target learns stays in build-fuzz/corpus, and an input that fails is put in build-fuzz/findings.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(basename -s _fuzzer.cc tests/fuzz/*_fuzzer.cc)

mkdir -p build-fuzz/findings build-fuzz/corpus/gti
export FUZZ_SIGNATURES=build-fuzz/signatures
build/list_signatures > $FUZZ_SIGNATURES

for target in "${targets[@]}"; do
  corpus=build-fuzz/corpus/$target
  mkdir -p "$corpus"
  [ "$target" != gti ] || KEEP_TABLES_IN=$corpus build/transfer_test --gtest_brief=1
  echo "Fuzzing $target"
  # Every input goes through a file, which in memory is several times quicker. LevelDB reserves, but does not
  # touch, as much as a compressed block claims to hold, which may be 4 GiB.
  TMPDIR=/dev/shm FUZZ_SEED_FOLDER=$corpus "build-fuzz/${target}_fuzzer" "$corpus" -max_total_time="${FUZZ_SECONDS:-600}" \
    -max_len=20000 -timeout=20 -malloc_limit_mb=4200 -use_value_profile=1 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="build-fuzz/findings/$target-"
done
