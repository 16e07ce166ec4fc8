// A whole Hexagon program with no C library: it reads the digit model's images, as raw floats on its standard
// input, and prints a digit for each. build.sh makes it.
#include "device/executor.h"
#include "device/hexagon/linux.h"

asm(".section .rodata\n"
    ".balign 128\n"
    "model_begin: .incbin \"digits.image\"\n"
    "model_end:\n"
    ".text");
extern "C" const uint8_t model_begin[];
extern "C" const uint8_t model_end[];

namespace device = runnel::device;

// At least what `runnel transfer` prints. Open refuses less.
alignas(device::kAlignment) static uint8_t arena[16 * 1024];

extern "C" [[noreturn]] void _start() {
  device::Executor executor;
  if (executor.Open(model_begin, model_end - model_begin, arena, sizeof(arena)) != device::Fault::kNone)
    device::Exit(1);
  while (device::ReadInput(executor.InputData(0), executor.input(0).bytes())) {
    uint32_t failed = 0;
    if (executor.Run(failed) != device::Fault::kNone) device::Exit(2);
    const auto digit = static_cast<char>('0' + *static_cast<const int64_t*>(executor.OutputData(0)));
    device::WriteOutput(&digit, 1);
  }
  device::Exit(device::WriteOutput("\n", 1) ? 0 : 3);
}
