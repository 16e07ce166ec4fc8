#include "transfer/piece.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <set>

namespace runnel {
namespace {

class PartOnDemand : public OffloadedPart {
 public:
  PartOnDemand(Piece piece, std::shared_ptr<const Destination> destination)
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
    fresh.part = destination_->Load(CheckedTables(piece_.Lower(fresh.input_shapes, fresh.output_shapes)));
    if (loaded_.size() == kMostLoaded) loaded_.pop_front();
    return loaded_.emplace_back(std::move(fresh));
  }

  std::mutex mutex_;
  Piece piece_;
  const std::shared_ptr<const Destination> destination_;
  std::deque<Loaded> loaded_;
};

}  // namespace

Piece::Piece(std::span<Node* const> nodes, const std::vector<std::vector<Use>>& uses,
             const GraphFacts& facts) {
  std::map<const Node*, Node*> copies;
  std::map<std::pair<int, int>, Endpoint> outside;
  const auto copy_of = [&](Endpoint value) {
    if (const auto found = copies.find(value.node); found != copies.end())
      return Endpoint{found->second, value.port};
    Endpoint& copy = outside[{value.node->id, value.port}];
    if (copy.node != nullptr) return copy;
    if (const Tensor* constant = ConstantValue(value))
      return copy = {copy_.AddConstant(value.node->name, *constant), 0};
    copy = {
        copy_.Add(value.node->name, "_Arg", {}, {{"T", facts.TypeOf(value)}, {"index", std::ssize(inputs_)}}),
        0};
    arguments_.push_back({Cat(value.node->name, ":", inputs_.size()), copy});
    inputs_.push_back(value);
    return copy;
  };
  for (const Node* node : nodes) {
    std::vector<Endpoint> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), copy_of);
    copies[node] = nodes_.emplace_back(copy_.Add(node->name, node->op, std::move(inputs), node->attrs));
  }
  copy_.targets = nodes_;
  for (Node* node : nodes) {
    std::set<int> ports;
    for (const Use use : uses[node->id]) {
      if (use.input != Use::kControl && !copies.contains(use.consumer))
        ports.insert(use.consumer->inputs[use.input].port);
    }
    for (const int port : ports) {
      results_.push_back({Cat("output_", outputs_.size()), {copies[node], port}});
      outputs_.push_back({node, port});
    }
  }
}

Tables Piece::Lower(const std::vector<PartialShape>& input_shapes, std::vector<Shape>& output_shapes) {
  const GraphFacts facts(copy_, input_shapes);
  Tables tables = LowerToTables(nodes_, arguments_, results_, facts);
  for (const NamedEndpoint& result : results_) output_shapes.push_back(facts.ShapeOf(result.value));
  return tables;
}

std::shared_ptr<OffloadedPart> LoadOnDemand(Piece piece, std::shared_ptr<const Destination> destination) {
  return std::make_shared<PartOnDemand>(std::move(piece), std::move(destination));
}

}  // namespace runnel
