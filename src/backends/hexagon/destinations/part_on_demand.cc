#include <algorithm>
#include <deque>
#include <mutex>

#include "backends/hexagon/destinations/table_destination.h"
#include "backends/hexagon/lowering/lower.h"

namespace runnel {
namespace {

// Also gives the outputs' true shapes.
Tables Lower(Graph& part, const std::vector<PartialShape>& input_shapes, std::vector<Shape>& output_shapes) {
  const GraphFacts facts(part, input_shapes);
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Endpoint> results;
  // The cutter adds both kinds in the order of their indices.
  for (const Node* node : part.nodes()) {
    if (node->op == "_Arg") inputs.push_back(Cat(node->name, ":", inputs.size()));
    if (node->op != "_Retval") continue;
    outputs.push_back(Cat("output_", outputs.size()));
    results.push_back(node->inputs[0]);
  }
  Tables tables = LowerToTables(part, facts, inputs, outputs);
  for (const Endpoint result : results) output_shapes.push_back(facts.ShapeOf(result));
  return tables;
}

// Sizes that only a step will tell are taken to be `guess`.
void TryLowering(Graph& part, std::vector<PartialShape> shapes, int64_t guess) {
  if (!HasLowering(part.node(0)->op)) throw Unimplemented("the device has no such op");
  for (PartialShape& shape : shapes) {
    if (!shape.known_rank) throw Unimplemented("the rank of its input is not known");
    for (int64_t& size : shape.dims) size = size < 0 ? guess : size;
  }
  std::vector<Shape> results;
  Lower(part, shapes, results);
}

// Lowers and loads its graph for each set of input shapes that a step brings, and caches the last few.
class PartOnDemand : public OffloadedPart {
 public:
  PartOnDemand(Graph graph, std::shared_ptr<const TableDestination> destination)
      : graph_(std::move(graph)), destination_(std::move(destination)) {}

  std::vector<Tensor> Run(std::span<const Tensor> inputs, Cancellation& cancellation) override {
    const Loaded loaded = LoadFor(inputs);
    std::vector<Tensor> outputs = loaded.part->Run(inputs, cancellation);
    for (size_t index = 0; index < outputs.size(); ++index)
      outputs[index].Reshape(loaded.output_shapes[index]);
    return outputs;
  }

 private:
  // Each holds a copy of the weights, and perhaps a process.
  static constexpr size_t kMostLoaded = 4;

  struct Loaded {
    std::vector<PartialShape> input_shapes;
    std::vector<Shape> output_shapes;
    std::shared_ptr<OffloadedPart> part;
  };

  Loaded LoadFor(std::span<const Tensor> inputs) {
    Loaded fresh;
    for (const Tensor& input : inputs) fresh.input_shapes.emplace_back(input.shape());
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(loaded_, fresh.input_shapes, &Loaded::input_shapes);
    if (found != loaded_.end()) return *found;
    fresh.part = destination_->Load(CheckedTables(Lower(graph_, fresh.input_shapes, fresh.output_shapes)));
    if (loaded_.size() == kMostLoaded) loaded_.pop_front();
    return loaded_.emplace_back(std::move(fresh));
  }

  std::mutex mutex_;
  Graph graph_;
  const std::shared_ptr<const TableDestination> destination_;
  std::deque<Loaded> loaded_;
};

}  // namespace

// One guess suits a batch, and the other an image that a window must fit in.
void TableDestination::Check(Graph part, const std::vector<PartialShape>& input_shapes) const {
  const Status status = Capture([&] { TryLowering(part, input_shapes, 1); });
  if (!status.ok() && !Capture([&] { TryLowering(part, input_shapes, 32); }).ok()) throw Error(status);
}

std::shared_ptr<OffloadedPart> TableDestination::Take(Graph part) const {
  return std::make_shared<PartOnDemand>(std::move(part), shared_from_this());
}

}  // namespace runnel
