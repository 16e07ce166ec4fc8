#include "frontends/c/graph/importer.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <queue>
#include <set>

#include "graph/import.h"

namespace runnel::c_api {
namespace {

class GraphImporter {
 public:
  GraphImporter(TF_Graph& graph, GraphSpec spec, const TF_ImportGraphDefOptions& options)
      : graph_(graph), spec_(std::move(spec)), options_(options), entries_(spec_.nodes.size()) {}

  std::unique_ptr<TF_ImportGraphDefResults> Run() {
    for (size_t index = 0; const NodeSpec& node : spec_.nodes)
      Require(positions_.try_emplace(node.name, index++).second, "two nodes are named '", node.name,
              "'; give each its own name");
    ChooseNames();
    for (size_t index = 0; index < entries_.size(); ++index) ResolveInputs(index);
    if (spec_.library != nullptr) {
      for (const auto& entry : *spec_.library) graph_.AddFunction(entry.second);
    }
    const std::vector<size_t> order = Order();
    for (const size_t index : order) Declare(index);
    for (const size_t index : order) Connect(entries_[index]);
    auto results = Results();
    graph_.producer_version = std::min(graph_.producer_version, spec_.producer_version);
    return results;
  }

 private:
  // A node of the GraphDef, unless the input map gave an existing one.
  struct Source {
    TF_Operation* existing;
    size_t position;
    int port;
    bool is_control;
  };
  struct Entry {
    std::string name;
    std::vector<Source> sources;
    TF_Operation* operation = nullptr;
  };

  std::string UnusedName(const std::string& name) const {
    for (int number = 1;; ++number) {
      std::string other = Cat(name, "_", number);
      if (!graph_.IsNameTaken(other) && !positions_.contains(other)) return other;
    }
  }

  void ChooseNames() {
    std::string scope = options_.prefix;
    if (scope.ends_with('/')) scope.pop_back();
    if (options_.uniquifies_prefix && !scope.empty() && graph_.IsNameTaken(scope)) scope = UnusedName(scope);
    if (!scope.empty()) prefix_ = scope + '/';
    for (size_t index = 0; index < entries_.size(); ++index) {
      std::string& name = entries_[index].name = prefix_ + spec_.nodes[index].name;
      if (options_.uniquifies_names && graph_.IsNameTaken(name)) name = UnusedName(name);
    }
  }

  Source Resolve(const PortName& name) {
    const bool is_control = name.second == kControlPort;
    if (const auto mapped = options_.input_map.find(name); mapped != options_.input_map.end()) {
      used_keys_.insert(name);
      return {&graph_.Own(mapped->second.oper), 0, mapped->second.index, is_control};
    }
    return {nullptr, PositionOf(name.first), name.second, is_control};
  }

  size_t PositionOf(const std::string& name) const {
    if (const auto found = positions_.find(name); found != positions_.end()) return found->second;
    std::vector<std::string_view> known;
    known.reserve(spec_.nodes.size());
    for (const NodeSpec& node : spec_.nodes) known.push_back(node.name);
    throw InvalidArgument("the GraphDef has no node named '", name, "'; ", SuggestNames(name, known));
  }

  void ResolveInputs(size_t index) {
    const NodeSpec& node = spec_.nodes[index];
    for (const std::string& input : node.inputs) {
      const TensorName name = input.starts_with('^')
                                  ? TensorName{std::string_view(input).substr(1), kControlPort}
                                  : ParseTensorName(input);
      entries_[index].sources.push_back(InContext(
          [&] {
            return Resolve({std::string(name.node), name.port});
          },
          "an input of node '", node.name, "'"));
    }
  }

  bool MustComeFirst(const Source& source) const {
    return source.existing == nullptr &&
           !IsOneOf(spec_.nodes[source.position].op, {"NextIteration", "RefNextIteration"});
  }

  // Producers come first, and otherwise the GraphDef's order holds.
  std::vector<size_t> Order() const {
    std::vector<size_t> awaited(entries_.size());
    std::vector<std::vector<size_t>> readers(entries_.size());
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (size_t index = 0; index < entries_.size(); ++index) {
      for (const Source& source : entries_[index].sources) {
        if (!MustComeFirst(source)) continue;
        readers[source.position].push_back(index);
        ++awaited[index];
      }
      if (awaited[index] == 0) ready.push(index);
    }
    std::vector<size_t> order;
    while (!ready.empty()) {
      order.push_back(ready.top());
      ready.pop();
      for (const size_t reader : readers[order.back()]) {
        if (--awaited[reader] == 0) ready.push(reader);
      }
    }
    for (size_t index = 0; index < entries_.size(); ++index)
      Require(awaited[index] == 0, "node '", spec_.nodes[index].name,
              "' is in or after a cycle; only NextIteration may close one");
    return order;
  }

  void RenameColocations(NodeSpec& node) const {
    constexpr std::string_view kLead = "loc:@";
    const auto* held = std::get_if<AttrList>(node.attrs.Find("_class"));
    if (held == nullptr) return;
    AttrList groups = *held;
    for (std::string& group : groups.strings) {
      if (!group.starts_with(kLead)) continue;
      const std::string other = group.substr(kLead.size());
      const auto found = positions_.find(other);
      Require(found != positions_.end() || !options_.checks_colocation, "node '", node.name,
              "' is to lie with the unknown node '", other, "'; remove its attribute _class");
      group = Cat(kLead, found != positions_.end() ? entries_[found->second].name : prefix_ + other);
    }
    node.attrs.Set("_class", std::move(groups));
  }

  void Declare(size_t index) {
    NodeSpec& original = spec_.nodes[index];
    NodeSpec node{entries_[index].name,
                  original.op,
                  {},
                  std::move(original.attrs),
                  original.device.empty() ? options_.default_device : original.device};
    RenameColocations(node);
    // Two imports of one loop must not share a frame.
    const auto* frame = std::get_if<std::string>(node.attrs.Find("frame_name"));
    if (frame != nullptr && IsOneOf(node.op, {"Enter", "RefEnter"}))
      node.attrs.Set("frame_name", prefix_ + *frame);
    // Before version 22, a scalar's shape also stood for an unknown one.
    const auto* shape = std::get_if<PartialShape>(node.attrs.Find("shape"));
    if (spec_.producer_version < 22 && node.op == "Placeholder" && shape != nullptr && shape->dims.empty())
      node.attrs.Set("shape", PartialShape());
    const auto* noted = std::get_if<AttrList>(node.attrs.Find("_output_shapes"));
    std::vector<PartialShape> shapes = noted != nullptr ? noted->shapes : std::vector<PartialShape>();
    node.attrs.Erase("_output_shapes");

    TF_Operation& operation = graph_.Declare(std::move(node));
    if (operation.signature == nullptr) operation.outputs.resize(shapes.size());
    if (shapes.size() >= operation.outputs.size()) shapes.resize(operation.outputs.size());
    operation.declared_shapes = std::move(shapes);
    entries_[index].operation = &operation;
  }

  TF_Output OutputOf(const Source& source) const {
    return {source.existing != nullptr ? source.existing : entries_[source.position].operation, source.port};
  }

  void Connect(const Entry& entry) {
    std::vector<TF_Output> inputs;
    std::vector<TF_Operation*> controls;
    for (const Source& source : entry.sources) {
      if (source.is_control) {
        controls.push_back(OutputOf(source).oper);
      } else {
        inputs.push_back(OutputOf(source));
      }
    }
    // The others inherit the dependencies.
    if (std::ranges::none_of(entry.sources, [&](const Source& source) { return MustComeFirst(source); }))
      controls.insert(controls.end(), options_.control_dependencies.begin(),
                      options_.control_dependencies.end());
    graph_.Connect(*entry.operation, inputs, controls);
  }

  std::unique_ptr<TF_ImportGraphDefResults> Results() {
    auto results = std::make_unique<TF_ImportGraphDefResults>();
    for (const auto& entry : options_.input_map) {
      const auto& [name, port] = entry.first;
      const auto found = positions_.find(name);
      const bool exists =
          found != positions_.end() && port < std::ssize(entries_[found->second].operation->outputs);
      if (exists || used_keys_.contains(entry.first)) continue;
      results->missing_names.push_back(results->missing_texts.emplace_back(name).c_str());
      results->missing_indexes.push_back(port);
    }
    for (const PortName& name : options_.return_outputs) {
      const TF_Output output = results->outputs.emplace_back(OutputOf(Resolve(name)));
      const Status exists = Capture([&] { graph_.Own(output); });
      Require(exists.ok() || name.second == kControlPort, exists.message());
    }
    for (const std::string& name : options_.return_operations)
      results->operations.push_back(entries_[PositionOf(name)].operation);
    return results;
  }

  TF_Graph& graph_;
  GraphSpec spec_;
  const TF_ImportGraphDefOptions& options_;
  // By position in the GraphDef.
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string, size_t> positions_;
  std::set<PortName> used_keys_;
  std::string prefix_;
};

}  // namespace

std::unique_ptr<TF_ImportGraphDefResults> ImportInto(TF_Graph& graph, GraphSpec spec,
                                                     const TF_ImportGraphDefOptions& options) {
  return AllOrNothing(graph, [&] { return GraphImporter(graph, std::move(spec), options).Run(); });
}

}  // namespace runnel::c_api
