#include "ops/data/graphs.h"

#include <map>
#include <set>

#include "base/hash.h"
#include "base/log.h"
#include "formats/data_options.h"
#include "formats/graph_bytes.h"
#include "formats/tensor_bytes.h"
#include "graph/export.h"
#include "ops/all_ops.h"
#include "ops/arguments.h"
#include "ops/state/locked_variables.h"
#include "ops/state/lookup_table.h"
#include "runtime/registry.h"
#include "runtime/variable.h"

namespace runnel::data {
namespace {

// What a captured handle leads to, if that is a T on this task.
template <class T>
std::shared_ptr<T> Captured(const Tensor& value) {
  if (value.dtype() != DType::kResource || value.rank() != 0) return nullptr;
  const std::shared_ptr<ResourceSlot>& slot = value.scalar<ResourceHandle>().slot;
  return std::dynamic_pointer_cast<T>(slot ? slot->Get() : nullptr);
}

std::shared_ptr<LookupTable> FixedTable(const Tensor& value) {
  const auto table = Captured<LookupTable>(value);
  return table && !table->layout().is_mutable && table->is_initialized() ? table : nullptr;
}

// A sum, since the entries come in no order.
uint64_t HashOfTable(const LookupTable& table) {
  const auto [keys, values] = table.Export();
  uint64_t hash = 0;
  for (int64_t row = 0; row < keys.elements(); ++row)
    hash += WireHash(SerializeTensor(keys.View(row, {})) + SerializeTensor(values.View(row, {})));
  return hash;
}

// The functions that a dataset's op can reach. Never null.
std::shared_ptr<const FunctionLibrary> FunctionsOf(const Dataset& dataset) {
  const Dataset::Recipe& recipe = dataset.recipe;
  if (!recipe.functions) return std::make_shared<FunctionLibrary>();
  return PickFunctions(&recipe.functions->library(), {{"", recipe.op, {}, dataset.attrs()}});
}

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
    if (const auto table = FixedTable(value)) return AddTable(*table);
    if (const auto variable = Captured<Variable>(value))
      return AddVariable(variable->Read(value.scalar<ResourceHandle>()));
    if (!Dataset::Is(value))
      return value.dtype() == DType::kVariant ? AddVariants(value) : AddConstant(value);
    const DatasetPtr dataset = Dataset::From(value);
    if (const auto known = names_.find(dataset.get()); known != names_.end()) return known->second;
    if (dataset->recipe.maker == nullptr) return AddList(*dataset);
    if (dataset->recipe.op == "NonSerializableDataset")
      throw Unimplemented("NonSerializableDataset does not support serialization");
    NodeSpec node{"", dataset->recipe.op, {}, dataset->attrs()};
    for (const Tensor& input : dataset->recipe.inputs) node.inputs.push_back(Add(input));
    // With no devices, since they will run elsewhere.
    for (const auto functions = FunctionsOf(*dataset); const auto& [name, function] : *functions) {
      for (NodeSpec& inner : ((*library_)[name] = function).nodes) inner.device.clear();
    }
    return names_[dataset.get()] = AddNode(std::move(node));
  }

  std::string AddConstant(const Tensor& value) {
    return AddNode({"", "Const", {}, {{"dtype", value.dtype()}, {"value", value}}});
  }

  // A tensor of datasets is stacked from them.
  std::string AddVariants(const Tensor& value) {
    if (value.elements() == 0 || !Dataset::Is(value.View(0, {}))) return AddConstant(value);
    NodeSpec stack{"", "Pack", {}, {{"N", value.dim(0)}, {"T", DType::kVariant}, {"axis", int64_t{0}}}};
    const Shape row = value.shape().Sub(1, value.rank());
    for (int64_t index = 0; index < value.dim(0); ++index)
      stack.inputs.push_back(Add(value.View(index * row.elements(), row)));
    return AddNode(std::move(stack));
  }

  std::string AddList(const Dataset& dataset) {
    if (!dataset.elements) throw Unimplemented("this dataset cannot be serialised");
    NodeSpec node{"", "ListDataset", {}, *dataset.structure.AsAttrs()};
    AttrList types;
    for (const Element& element : *dataset.elements) {
      for (const Tensor& component : element) {
        node.inputs.push_back(Add(component));
        types.types.push_back(component.dtype());
      }
    }
    node.attrs.Set("Tinput_types", std::move(types));
    return AddNode(std::move(node));
  }

  std::string AddTable(const LookupTable& table) {
    const auto [keys, values] = table.Export();
    const std::string handle = AddNode({"",
                                        "HashTableV2",
                                        {},
                                        {{"key_dtype", keys.dtype()},
                                         {"shared_name", Cat("serialised_table_", HashOfTable(table))},
                                         {"value_dtype", values.dtype()}}});
    const std::string filling = AddNode({"",
                                         "LookupTableImportV2",
                                         {handle, AddConstant(keys), AddConstant(values)},
                                         {{"Tin", keys.dtype()}, {"Tout", values.dtype()}}});
    return AddNode({"", "Identity", {handle, "^" + filling}, {{"T", DType::kResource}}});
  }

  // As in TensorFlow, each dataset that is made from the graph has a copy of its own.
  std::string AddVariable(const Tensor& value) {
    const std::string handle = AddNode({"",
                                        "VarHandleOp",
                                        {},
                                        {{"dtype", value.dtype()},
                                         {"shape", PartialShape(value.shape())},
                                         {"shared_name", std::string(kAnonymousName)}}});
    const std::string filling =
        AddNode({"", "AssignVariableOp", {handle, AddConstant(value.Clone())}, {{"dtype", value.dtype()}}});
    return AddNode({"", "Identity", {handle, "^" + filling}, {{"T", DType::kResource}}});
  }

  std::string AddNode(NodeSpec node) {
    node.name = Cat(node.op, "/_", nodes_.size());
    return nodes_.emplace_back(std::move(node)).name;
  }

  std::vector<NodeSpec> nodes_;
  std::shared_ptr<FunctionLibrary> library_ = std::make_shared<FunctionLibrary>();
  std::map<const Dataset*, std::string> names_;
};

// Hashes what a dataset computes, and leaves out the names that vary from run to run.
class Hasher {
 public:
  uint64_t Of(const Tensor& value) {
    if (const auto table = FixedTable(value)) return HashOfTable(*table);
    if (value.dtype() == DType::kResource) return 0;
    uint64_t hash = 0;
    const auto add = [&](const Tensor& part) { hash = WireHashCombine(hash, Of(part)); };
    if (!Dataset::Is(value)) {
      if (value.dtype() != DType::kVariant || value.rank() == 0) return WireHash(SerializeTensor(value));
      for (int64_t index = 0; index < value.elements(); ++index) add(value.View(index, {}));
      return hash;
    }
    const DatasetPtr dataset = Dataset::From(value);
    if (dataset->recipe.maker != nullptr) {
      hash = OfNode({"", dataset->recipe.op, {}, dataset->attrs()}, *FunctionsOf(*dataset));
      std::ranges::for_each(dataset->recipe.inputs, add);
    } else if (dataset->elements) {
      for (const Element& element : *dataset->elements) std::ranges::for_each(element, add);
    }
    return hash;
  }

 private:
  uint64_t OfNode(const NodeSpec& node, const FunctionLibrary& library) {
    NodeSpec plain{"", OfFunction(node.op, library), node.inputs};
    for (auto [name, attr] : node.attrs.entries()) {
      if (name.starts_with('_') || name == "metadata" || name == "config_proto") continue;
      const auto rename = [&](FunctionAttr& function) { function = {OfFunction(function.name, library)}; };
      if (auto* function = std::get_if<FunctionAttr>(&attr)) rename(*function);
      if (auto* list = std::get_if<AttrList>(&attr)) std::ranges::for_each(list->functions, rename);
      plain.attrs.Set(name, std::move(attr));
    }
    return WireHash(SerializeGraph({{std::move(plain)}}));
  }

  // The name of an op stays as it is.
  std::string OfFunction(const std::string& name, const FunctionLibrary& library) {
    const auto found = library.find(name);
    if (found == library.end()) return name;
    const auto [known, is_new] = functions_.try_emplace(name, "recursive");
    if (!is_new) return known->second;
    const FunctionSpec& function = found->second;
    std::map<std::string, size_t, std::less<>> numbers;
    for (const ArgSpec& argument : function.signature.inputs)
      numbers.try_emplace(argument.name, numbers.size());
    for (const NodeSpec& node : function.nodes) numbers.try_emplace(node.name, numbers.size());
    const auto numbered = [&](std::string_view input) {
      const size_t first = input.starts_with('^') ? 1 : 0;
      const size_t port = std::min(input.find(':'), input.size());
      const auto number = numbers.find(input.substr(first, port - first));
      return number == numbers.end() ? std::string(input)
                                     : Cat(first, ",", number->second, input.substr(port));
    };
    uint64_t hash = 0;
    for (NodeSpec node : function.nodes) {
      std::erase_if(node.inputs, [](const std::string& input) { return input.starts_with('^'); });
      std::ranges::transform(node.inputs, node.inputs.begin(), numbered);
      hash = WireHashCombine(hash, OfNode(node, library));
    }
    for (const ArgSpec& output : function.signature.outputs) {
      if (const auto source = function.returns.find(output.name); source != function.returns.end())
        hash = WireHashCombine(hash, WireHash(numbered(source->second)));
    }
    return known->second = Cat(hash);
  }

  std::map<std::string, std::string> functions_;
};

// As TensorFlow sees it. Runnel calls more ops stateful, to keep them from being folded.
bool HasExternalState(const NodeSpec& node) {
  static const std::set<std::string_view> kHarmless{"Assert",
                                                    "Case",
                                                    "GetElementAtIndex",
                                                    "If",
                                                    "LookupTableFindV2",
                                                    "LookupTableSizeV2",
                                                    "MatchingFiles",
                                                    "ReadFile",
                                                    "StatefulPartitionedCall",
                                                    "While"};
  const Signature* signature = AllOps().FindSignature(node.op);
  return signature != nullptr && signature->is_stateful && !kHarmless.contains(node.op) &&
         node.op.find("Dataset") == std::string::npos && !node.op.starts_with("Dummy");
}

// Empty if there is none.
std::string FindExternalState(const Dataset& dataset) {
  if (std::string op = FindStatefulOp(dataset); !op.empty()) return op;
  for (const Tensor& input : dataset.recipe.inputs) {
    if (std::string op = Dataset::Is(input) ? FindExternalState(*Dataset::From(input)) : ""; !op.empty())
      return op;
  }
  return "";
}

class DatasetToGraph : public Kernel {
 public:
  explicit DatasetToGraph(const KernelSetup& setup)
      : policy_(setup.attrs.Has("allow_stateful") ? (setup.attrs.Bool("allow_stateful") ? 0 : 2)
                                                  : setup.attrs.Int("external_state_policy")) {}

  void Run(KernelContext& c) const override {
    const DatasetPtr dataset = Dataset::From(c.input(0));
    CheckExternalState(*dataset,
                       DataOptions::Parse(dataset->MergedOptions()).external_state_policy.value_or(policy_));
    c.SetOutput(0, Tensor::Scalar(ToGraph(c.input(0))));
  }

 private:
  int64_t policy_;
};

class DatasetFromGraph : public AsyncKernel {
 public:
  explicit DatasetFromGraph(const KernelSetup& setup) : functions_(setup.functions) {}

  void Start(KernelContext& c, Done done) const override {
    FromGraph(c, functions_, WithRank(c.input(0), 0, "graph_def").scalar<std::string>(),
              [&c, done = std::move(done)](const Status& status, const std::vector<Tensor>& results) {
                done(!status.ok() ? status : Capture([&] { Dataset::From(c.SetOutput(0, results.at(0))); }));
              });
  }

 private:
  FunctionRuntime* functions_;
};

void DatasetFingerprint(KernelContext& c) {
  Dataset::From(c.input(0));
  c.SetOutput(0, Tensor::Scalar(Fingerprint(c.input(0))));
}

}  // namespace

std::string ToGraph(const Tensor& dataset) { return SerializeGraph(GraphWriter().Write(dataset)); }

void FromGraph(KernelContext& c, FunctionRuntime* functions, const std::string& graph, ResultsCallback done) {
  const GraphSpec spec = ParseGraph(graph);
  const auto result = std::ranges::find(spec.nodes, "_Retval", &NodeSpec::op);
  Require(result != spec.nodes.end() && !result->inputs.empty(),
          "the graph has no _Retval node; pass what DatasetToGraph gave");
  const auto loaded = SharedFunctions::Keep(functions)->Load(spec, result->inputs[0]);
  loaded->Start(c.shared_step(), {}, c.call_depth() + 1,
                [loaded, done = std::move(done)](Status status, std::vector<Tensor> results) {
                  done(std::move(status), std::move(results));
                });
}

uint64_t Fingerprint(const Tensor& dataset) { return Hasher().Of(dataset); }

std::string FindStatefulOp(const Dataset& dataset) {
  for (const auto functions = FunctionsOf(dataset); const auto& function : *functions) {
    const auto found = std::ranges::find_if(function.second.nodes, HasExternalState);
    if (found != function.second.nodes.end()) return found->op;
  }
  return "";
}

void CheckExternalState(const Dataset& dataset, int64_t policy) {
  enum Policy : uint8_t { kWarn, kIgnore, kFail };
  const std::string op = policy == kIgnore ? "" : FindExternalState(dataset);
  if (op.empty()) return;
  const std::string cause = Cat(op, " is stateful, and its state is not saved with the dataset");
  if (policy != kFail) return LogWarningOnce(cause);
  throw FailedPrecondition(cause, "; use a stateless op, or set experimental_external_state_policy");
}

void AddGraphOps(OpRegistry& ops) {
  ops.Add<DatasetToGraph>(
      "DatasetToGraph(input_dataset: variant) -> (graph: string) where stateful_whitelist: list(string) = "
      "[], "
      "allow_stateful: bool = false, strip_device_assignment: bool = false => {}");
  ops.Add<DatasetToGraph>(
      "DatasetToGraphV2(input_dataset: variant) -> (graph: string) where external_state_policy: int = 0, "
      "strip_device_assignment: bool = false => {}");
  ops.Add<DatasetFromGraph>(DatasetSignature("DatasetFromGraph(graph_def: string)", {}));
  ops.Add("DatasetFingerprint(input_dataset: variant) -> (fingerprint: uint64) => {}", DatasetFingerprint);
}

}  // namespace runnel::data
