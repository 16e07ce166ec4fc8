#include "backends/hexagon/destinations/hexagon.h"

#include "backends/hexagon/destinations/hexagon_program.h"
#include "backends/hexagon/destinations/table_destination.h"
#include "device/hexagon/protocol.h"

namespace runnel {

void HexagonPart::RequireTools() {
  if (HexagonProgram().empty()) {
    throw FailedPrecondition(
        "this Runnel was built without Hexagon's toolchain; install clang-19, lld-19 and ",
        "qemu-user, and build it again");
  }
  if (!Emulator::Find()) {
    throw FailedPrecondition(
        "Hexagon code runs under qemu-hexagon, which is not on PATH; install qemu-user, or use ",
        "--device cpu");
  }
}

void HexagonPart::ReceiveReply(Emulator& emulator, const Cancellation& cancellation) const {
  device::Reply reply{};
  emulator.Receive(&reply, sizeof(reply), cancellation);
  image_.ThrowIfFault(reply.fault, reply.instruction);
}

std::vector<Tensor> HexagonPart::Run(std::span<const Tensor> inputs, Cancellation& cancellation) {
  CheckTableInputs(image_.inputs, inputs);
  const std::lock_guard lock(mutex_);
  // A failure may leave the conversation half way, so the process is kept only after a good step.
  std::unique_ptr<Emulator> emulator = std::move(idle_);
  if (emulator == nullptr) {
    emulator = std::make_unique<Emulator>(HexagonProgram());
    emulator->Send(image_.bytes->data(), image_.bytes->size(), cancellation);
    ReceiveReply(*emulator, cancellation);
  }
  const uint8_t go = 1;
  emulator->Send(&go, 1, cancellation);
  for (const Tensor& input : inputs) emulator->Send(input.raw(), input.byte_size(), cancellation);
  ReceiveReply(*emulator, cancellation);
  std::vector<Tensor> outputs;
  for (const Tables::Port& port : image_.outputs) {
    Tensor& output = outputs.emplace_back(port.dtype, *port.shape);
    emulator->Receive(output.mutable_raw(), output.byte_size(), cancellation);
  }
  idle_ = std::move(emulator);
  return outputs;
}

}  // namespace runnel
