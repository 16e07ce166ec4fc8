// The program that `--device hexagon` starts.
#include "device/hexagon/linux.h"
#include "device/hexagon/protocol.h"

namespace runnel::device {
namespace {

bool Load(Executor& executor) {
  Header header;
  if (!ReadInput(&header, sizeof(header))) return false;
  auto* image = static_cast<Header*>(MapMemory(header.image_bytes));
  void* arena = MapMemory(header.arena_bytes);
  if (image == nullptr || arena == nullptr) return false;
  *image = header;
  if (!ReadInput(image + 1, header.image_bytes - sizeof(header))) return false;
  const Reply reply{executor.Open(image, header.image_bytes, arena, header.arena_bytes), 0};
  return WriteOutput(&reply, sizeof(reply)) && reply.fault == Fault::kNone;
}

bool Step(const Executor& executor) {
  for (uint32_t i = 0; i < executor.header().input_count; ++i) {
    if (!ReadInput(executor.InputData(i), executor.input(i).bytes())) return false;
  }
  Reply reply;
  reply.fault = executor.Run(reply.instruction);
  if (!WriteOutput(&reply, sizeof(reply))) return false;
  for (uint32_t i = 0; i < executor.header().output_count && reply.fault == Fault::kNone; ++i) {
    if (!WriteOutput(executor.OutputData(i), executor.output(i).bytes())) return false;
  }
  return true;
}

}  // namespace

extern "C" [[noreturn]] void _start() {
  Executor executor;
  if (!Load(executor)) Exit(1);
  for (uint8_t go = 0; ReadInput(&go, 1);) {
    if (!Step(executor)) Exit(1);
  }
  Exit(0);
}

}  // namespace runnel::device
