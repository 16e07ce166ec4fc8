#include "backends/hexagon/destinations/host.h"

#include "backends/hexagon/destinations/table_destination.h"

namespace runnel {

HostPart::HostPart(Image image) : image_(std::move(image)), arena_(image_.header().arena_bytes) {
  image_.ThrowIfFault(
      executor_.Open(image_.bytes->data(), image_.bytes->size(), arena_.data(), arena_.size()), 0);
}

std::vector<Tensor> HostPart::Run(std::span<const Tensor> inputs, Cancellation& cancellation) {
  return RunAndLook(inputs, [&](const device::Executor&, uint32_t) {
    if (cancellation.cancelled()) throw Error(cancellation.reason());
  });
}

std::vector<Tensor> HostPart::RunAndLook(std::span<const Tensor> inputs, const Look& look) {
  CheckTableInputs(image_.inputs, inputs);
  const std::lock_guard lock(mutex_);
  for (size_t index = 0; index < inputs.size(); ++index)
    std::memcpy(executor_.InputData(index), inputs[index].raw(), inputs[index].byte_size());
  look(executor_, 0);
  for (uint32_t index = 0; index < image_.header().instruction_count; ++index) {
    image_.ThrowIfFault(executor_.RunInstruction(index), index);
    look(executor_, index + 1);
  }
  std::vector<Tensor> outputs;
  for (const Tables::Port& port : image_.outputs) {
    const void* data = executor_.OutputData(outputs.size());
    Tensor& output = outputs.emplace_back(port.dtype, *port.shape);
    std::memcpy(output.mutable_raw(), data, output.byte_size());
  }
  return outputs;
}

}  // namespace runnel
