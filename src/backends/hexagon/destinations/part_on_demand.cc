#include <algorithm>
#include <deque>
#include <mutex>

#include "backends/hexagon/destinations/table_destination.h"
#include "backends/hexagon/lowering/lower.h"
#include "compiler/partition/subgraph.h"

namespace runnel {
namespace {

// Also gives the outputs' true shapes.
Tables Lower(Piece& piece, const std::vector<PartialShape>& input_shapes, std::vector<Shape>& output_shapes) {
  const GraphFacts facts(piece.graph, input_shapes);
  std::vector<NamedEndpoint> inputs;
  std::vector<NamedEndpoint> outputs;
  for (Node* argument : piece.arguments)
    inputs.push_back({Cat(argument->name, ":", inputs.size()), {argument, 0}});
  for (const Endpoint result : piece.results) outputs.push_back({Cat("output_", outputs.size()), result});
  Tables tables = LowerToTables(piece.nodes, inputs, outputs, facts);
  for (const Endpoint result : piece.results) output_shapes.push_back(facts.ShapeOf(result));
  return tables;
}

// Sizes that only a step will tell are taken to be `guess`.
void TryLowering(Node* node, const OffloadSurvey& survey, int64_t guess) {
  if (!HasLowering(node->op)) throw Unimplemented("the device has no such op");
  Piece piece({&node, 1}, survey);
  std::vector<PartialShape> shapes;
  for (const Endpoint input : piece.inputs) {
    PartialShape& shape = shapes.emplace_back(survey.facts.FactsOf(input).shape);
    if (!shape.known_rank) throw Unimplemented("the rank of its input is not known");
    for (int64_t& size : shape.dims) size = size < 0 ? guess : size;
  }
  std::vector<Shape> results;
  Lower(piece, shapes, results);
}

class PartOnDemand : public OffloadedPart {
 public:
  PartOnDemand(Piece piece, std::shared_ptr<const TableDestination> destination)
      : piece_(std::move(piece)), destination_(std::move(destination)) {}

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
    fresh.part = destination_->Load(CheckedTables(Lower(piece_, fresh.input_shapes, fresh.output_shapes)));
    if (loaded_.size() == kMostLoaded) loaded_.pop_front();
    return loaded_.emplace_back(std::move(fresh));
  }

  std::mutex mutex_;
  Piece piece_;
  const std::shared_ptr<const TableDestination> destination_;
  std::deque<Loaded> loaded_;
};

}  // namespace

// One guess suits a batch, and the other an image that a window must fit in.
void TableDestination::CheckNode(Node& node, const OffloadSurvey& survey) const {
  const Status status = Capture([&] { TryLowering(&node, survey, 1); });
  if (!status.ok() && !Capture([&] { TryLowering(&node, survey, 32); }).ok()) throw Error(status);
}

std::shared_ptr<OffloadedPart> TableDestination::Take(Piece piece, std::string_view /*device*/) const {
  return std::make_shared<PartOnDemand>(std::move(piece), shared_from_this());
}

}  // namespace runnel
