#include "backends/hexagon/harness.h"

#include <cstdlib>

#include "backends/hexagon/lowering/lower.h"
#include "base/files.h"
#include "base/hash.h"
#include "support/dice.h"

namespace runnel::test {

bool HasHexagon() {
  return Capture([] { TableDestination{"hexagon"}; }).ok();
}

std::vector<std::string> Devices() {
  std::vector<std::string> devices{"cpu"};
  if (HasHexagon()) devices.emplace_back("hexagon");
  return devices;
}

Tables Lower(GraphBuilder& builder) {
  Graph graph = builder.graph.Clone();
  for (Node* node : graph.nodes()) {
    if (node->op == "_Retval") node->name = Cat("out", node->attrs.Int("index"));
    if (node->op != "_Arg") continue;
    node->name = Cat("in", node->attrs.Int("index"));
    graph.targets.push_back(node);
  }
  return LowerToTables(std::move(graph), builder.FedShapes()).tables;
}

std::vector<Tensor> RunTables(const Tables& tables, const std::string& device,
                              const std::vector<Tensor>& inputs) {
  const TemporaryFolder folder;
  WriteGti(folder / "tables.gti", tables);
  // The fuzzer's seeds.
  if (const char* const kept = std::getenv("KEEP_TABLES_IN")) {
    const std::string bytes = ReadFile(folder / "tables.gti");
    WriteFileAtomically(Cat(kept, "/lowered-", WireHash(bytes)), bytes);
  }
  Cancellation never;
  return TableDestination(device).Load(CheckedTables(ReadGti(folder / "tables.gti")))->Run(inputs, never);
}

Tensor Padded(const Tensor& tensor) { return tensor.Reshaped(PaddedToFour(tensor.shape())); }

Tensor Codes(const Shape& shape, uint32_t seed) {
  Dice dice(seed);
  Tensor codes(DType::kUInt8, shape);
  for (uint8_t& code : codes.mutable_span<uint8_t>())
    code = dice.OneIn(8) ? dice.Pick({0, 255}) : dice.Between(0, 255);
  return codes.Bitcast(DType::kQUInt8, shape);
}

}  // namespace runnel::test
