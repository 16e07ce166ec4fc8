#include "backends/hexagon/destinations/table_destination.h"

#include <absl/strings/ascii.h>

#include "backends/hexagon/destinations/hexagon.h"
#include "backends/hexagon/destinations/host.h"
#include "backends/hexagon/lowering/lower.h"
#include "compiler/plan_cache.h"

namespace runnel {
namespace {

class DryRun : public OffloadedPart {
 public:
  explicit DryRun(const Image& image) : inputs_(image.inputs), outputs_(image.outputs) {}

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& /*cancellation*/) override {
    CheckTableInputs(inputs_, inputs);
    std::vector<Tensor> zeros;
    zeros.reserve(outputs_.size());
    for (const Tables::Port& output : outputs_) zeros.push_back(Tensor::Zeros(output.dtype, *output.shape));
    return zeros;
  }

 private:
  std::vector<Tables::Port> inputs_;
  std::vector<Tables::Port> outputs_;
};

// Lowers and loads its graph for each set of input shapes that a step brings.
class PartOnDemand : public OffloadedPart {
 public:
  PartOnDemand(Graph graph, TableDestination destination)
      : graph_(std::move(graph)), destination_(std::move(destination)) {}

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) override {
    std::string key;
    std::vector<PartialShape> shapes;
    for (const Tensor& input : inputs) key += Cat(shapes.emplace_back(input.shape()));
    const auto loaded = loaded_.Get(key, [&] {
      LoweredGraph lowered = LowerToTables(graph_.Clone(), shapes);
      return std::make_shared<Loaded>(Loaded{destination_.Load(CheckedTables(std::move(lowered.tables))),
                                             std::move(lowered.output_shapes)});
    });
    std::vector<Tensor> outputs = loaded->part->Run(inputs, cancellation);
    for (size_t index = 0; index < outputs.size(); ++index)
      outputs[index].Reshape(loaded->output_shapes[index]);
    return outputs;
  }

 private:
  struct Loaded {
    std::shared_ptr<OffloadedPart> part;
    std::vector<Shape> output_shapes;
  };

  const Graph graph_;
  const TableDestination destination_;
  // Few are kept, since each holds a copy of the weights, and perhaps a process.
  PlanCache<Loaded> loaded_{4};
};

}  // namespace

TableDestination::TableDestination(std::string_view name) : name_(name) {
  Require(name == "cpu" || name == "hexagon" || name == "nop", "there is no device '", name,
          "'; choose cpu, hexagon or nop");
  if (name == "hexagon") HexagonPart::RequireTools();
}

std::string TableDestination::device_type() const {
  return name_ == "cpu" ? "HOST_EXECUTOR" : absl::AsciiStrToUpper(name_);
}

std::shared_ptr<OffloadedPart> TableDestination::Load(const CheckedTables& tables) const {
  if (name_ == "nop") return std::make_shared<DryRun>(Image(tables));
  if (name_ == "cpu") return std::make_shared<HostPart>(Image(tables));
  return std::make_shared<HexagonPart>(Image(tables));
}

void TableDestination::Check(Graph part, const std::vector<PartialShape>& input_shapes) const {
  if (!HasLowering(part.node(0)->op)) throw Unimplemented("the device has no such op");
  const auto try_lowering = [&](int64_t unknown_size) {
    std::vector<PartialShape> shapes = input_shapes;
    for (PartialShape& shape : shapes) {
      if (!shape.known_rank) throw Unimplemented("the rank of its input is not known");
      for (int64_t& size : shape.dims) size = size < 0 ? unknown_size : size;
    }
    return Capture([&] { LowerToTables(part.Clone(), shapes); });
  };
  // Only a step will tell some sizes. One guess suits a batch, and the other an image that a window must fit
  // in.
  const Status status = try_lowering(1);
  if (!status.ok() && !try_lowering(32).ok()) throw Error(status);
}

std::shared_ptr<OffloadedPart> TableDestination::Take(Graph part) const {
  return std::make_shared<PartOnDemand>(std::move(part), *this);
}

std::shared_ptr<const Destination> OpenDestination(const SessionConfig& config) {
  if (!config.uses_hexagon) return nullptr;
  const auto destination = std::make_shared<TableDestination>("hexagon");
  destination->logs_placement = config.log_device_placement;
  return destination;
}

}  // namespace runnel
