// tools/fuzz.sh adds the tables that the transfer tests lower, which have every op, to the seeds.
#include "backends/hexagon/destinations/host.h"
#include "backends/hexagon/op_table.h"
#include "base/files.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {
namespace {

// A product's time grows faster than its operands do.
constexpr int64_t kMostBytesToRun = 16 << 10;

}  // namespace

std::vector<std::string> Seeds() {
  const Tables::Port port{"x", Shape{1, 1, 2, 3}, DType::kFloat};
  WriteGti(ScratchPath("seed.gti"),
           {.nodes = {{.name = "x", .id = 1, .type = "INPUT", .op = kInputOp, .output_bytes = {24}}},
            .inputs = {port},
            .outputs = {port}});
  return {ReadFile(ScratchPath("seed.gti"))};
}

void Try(std::string_view input) {
  const CheckedTables checked(ReadGti(PutFile("input.gti", input)));
  Image image(checked);
  if (image.header().arena_bytes > kMostBytesToRun) return;
  std::vector<Tensor> inputs;
  for (const Tables::Port& port : image.inputs) {
    Tensor& value = inputs.emplace_back(port.dtype, port.shape.value_or(Shape{}));
    // The file's own bytes serve as values, and so as indices and ranges of every kind.
    auto* const bytes = static_cast<char*>(value.mutable_raw());
    for (size_t at = 0; at < value.byte_size(); ++at) {
      bytes[at] = static_cast<char>(input[at % input.size()] & (port.dtype == DType::kBool ? 1 : -1));
    }
  }
  Cancellation never;
  const std::vector<Tensor> outputs = HostPart(std::move(image)).Run(inputs, never);
  Expect(outputs.size() == checked.tables.outputs.size(), "each output is given");
}

}  // namespace runnel::fuzz
