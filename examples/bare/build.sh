#!/usr/bin/env bash
# Links the digit model, in 8 bits, into a bare Hexagon program in the current folder, and runs it on eight images.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
digits=$root/examples/digits

"${RUNNEL:-$root/build/runnel}" transfer "$digits/model" --shape images=1,16,16,1 --output digit \
  --quantize --calibrate images="$digits/images.npy" --image digits.image
clang++-19 "@$root/device/hexagon/flags.txt" -I "$root" -nostdlib -static -fuse-ld=lld -o digits.hexagon \
  "$root/examples/bare/main.cc" "$root"/device/{executor.cc,kernels/*.cc,hexagon/support.cc}
# The images end their file.
tail -c $((8 * 16 * 16 * 4)) "$digits/images.npy" | qemu-hexagon digits.hexagon
