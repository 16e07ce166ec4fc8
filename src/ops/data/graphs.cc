// A dataset as a serialised graph, which is how one travels to another task.
#include <map>

#include "formats/graph_bytes.h"
#include "ops/arguments.h"
#include "ops/data/dataset.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

class GraphWriter {
 public:
  GraphSpec Write(const Tensor& dataset) {
    std::string result = Add(dataset);
    nodes_.push_back(
        {"dataset", "_Retval", {std::move(result)}, {{"T", DType::kVariant}, {"index", int64_t{0}}}});
    return {std::move(nodes_), std::move(library_)};
  }

 private:
  // Returns the node that gives the value.
  std::string Add(const Tensor& value) {
    if (!Dataset::Is(value)) return AddNode({"", "Const", {}, {{"dtype", value.dtype()}, {"value", value}}});
    const DatasetPtr dataset = Dataset::From(value);
    if (const auto known = names_.find(dataset.get()); known != names_.end()) return known->second;
    const Dataset::Recipe& recipe = dataset->recipe;
    if (recipe.maker == nullptr) throw Unimplemented("a window cannot be serialised; batch it into tensors");
    NodeSpec node{"", recipe.op, {}, dataset->attrs()};
    for (const Tensor& input : recipe.inputs) node.inputs.push_back(Add(input));
    if (recipe.functions) AddFunctions(node, recipe.functions->library());
    return names_[dataset.get()] = AddNode(std::move(node));
  }

  std::string AddNode(NodeSpec node) {
    node.name = Cat(node.op, "/_", nodes_.size());
    return nodes_.emplace_back(std::move(node)).name;
  }

  // Those that the node can reach, with no devices, since they will run elsewhere.
  void AddFunctions(const NodeSpec& root, const FunctionLibrary& known) {
    std::vector<const NodeSpec*> callers{&root};
    const auto add = [&](const std::string& name) {
      const auto function = known.find(name);
      if (function == known.end() || library_->contains(name)) return;
      for (NodeSpec& node : ((*library_)[name] = function->second).nodes) {
        node.device.clear();
        callers.push_back(&node);
      }
    };
    while (!callers.empty()) {
      const NodeSpec& node = *callers.back();
      callers.pop_back();
      add(node.op);
      for (const auto& [name, attr] : node.attrs.entries()) {
        if (const auto* function = std::get_if<FunctionAttr>(&attr)) add(function->name);
        if (const auto* list = std::get_if<AttrList>(&attr)) {
          for (const FunctionAttr& function : list->functions) add(function.name);
        }
      }
    }
  }

  std::vector<NodeSpec> nodes_;
  std::shared_ptr<FunctionLibrary> library_ = std::make_shared<FunctionLibrary>();
  std::map<const Dataset*, std::string> names_;
};

void DatasetToGraph(KernelContext& c) {
  Dataset::From(c.input(0));
  c.SetOutput(0, Tensor::Scalar(SerializeGraph(GraphWriter().Write(c.input(0)))));
}

class DatasetFromGraph : public AsyncKernel {
 public:
  explicit DatasetFromGraph(const KernelSetup& setup) : functions_(setup.functions) {}

  void Start(KernelContext& c, Done done) const override {
    const GraphSpec graph = ParseGraph(WithRank(c.input(0), 0, "graph_def").scalar<std::string>());
    const auto result = std::ranges::find(graph.nodes, "_Retval", &NodeSpec::op);
    Require(result != graph.nodes.end() && !result->inputs.empty(),
            "the graph has no _Retval node; pass what DatasetToGraph gave");
    const auto loaded = SharedFunctions::Keep(functions_)->Load(graph, result->inputs[0]);
    loaded->Start(
        c.shared_step(), {}, c.call_depth() + 1,
        [&c, loaded, done = std::move(done)](const Status& status, const std::vector<Tensor>& results) {
          done(!status.ok() ? status : Capture([&] { Dataset::From(c.SetOutput(0, results.at(0))); }));
        });
  }

 private:
  FunctionRuntime* functions_;
};

}  // namespace

void AddGraphOps(OpRegistry& ops) {
  ops.Add(
      "DatasetToGraphV2(input_dataset: variant) -> (graph: string) where external_state_policy: int = 0, "
      "strip_device_assignment: bool = false => {}",
      DatasetToGraph);
  ops.Add<DatasetFromGraph>(DatasetSignature("DatasetFromGraph(graph_def: string)", {}));
}

}  // namespace runnel::data
