#include "graph/inplace.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/edges.h"

namespace runnel {
namespace {

// The tensor that first holds a buffer, and the nodes that write into that.
struct WrittenBuffer {
  Endpoint source;
  std::vector<Node*> writers;
  bool has_other_readers = false;
};

class InplaceWrites {
 public:
  InplaceWrites(Graph& graph, const SignatureSource& ops)
      : graph_(graph),
        ops_(ops),
        order_(TopologicalOrder(graph)),
        uses_(FindUses(graph)),
        passages_(graph.size()) {}

  void Expose() {
    std::map<std::pair<int, int>, WrittenBuffer> buffers;
    for (Node* node : order_) {
      const OpTraits& op = ops_.TraitsOf(node->op);
      if (node->inputs.empty() || !(op.writes_input || op.forwards || op.reshapes)) continue;
      Passage& passage = passages_[node->id] = PassageTo(node->inputs[0]);
      passage.writes += op.writes_input ? 1 : 0;
      passage.enters_loop |= IsOp(*node, "Enter");
      passage.is_reshaped |= op.reshapes;
      WrittenBuffer& buffer = buffers[{passage.source.node->id, passage.source.port}];
      buffer.source = passage.source;
      buffer.has_other_readers |= CountReaders(*node->inputs[0].node) > 1;
      if (op.writes_input) buffer.writers.push_back(node);
    }
    std::erase_if(buffers, [&](const auto& entry) { return !NeedsExposing(entry.second); });
    for (const auto& entry : buffers) MoveToVariable(entry.second);
    for (const auto& entry : buffers) {
      if (entry.second.source.node->op != "ReadVariableOp") continue;
      for (Node* writer : entry.second.writers) AssignBack(*writer, entry.second.source);
    }
  }

 private:
  // How a buffer came to a tensor.
  struct Passage {
    Endpoint source;
    int writes = 0;
    bool enters_loop = false;
    bool is_reshaped = false;
  };

  Passage PassageTo(Endpoint tensor) const {
    const Passage& passage = passages_[tensor.node->id];
    return passage.source.node != nullptr ? passage : Passage{tensor};
  }

  int64_t CountReaders(const Node& node) const {
    return std::ranges::count_if(uses_[node.id], [](Use use) { return use.input != Use::kControl; });
  }

  bool IsRef(Endpoint tensor) const {
    const Signature* signature = ops_.FindSignature(tensor.node->op);
    return signature != nullptr && std::ranges::any_of(signature->outputs, &ArgSpec::is_ref);
  }

  bool NeedsExposing(const WrittenBuffer& buffer) const {
    if (buffer.writers.empty()) return false;
    const Node& writer = *buffer.writers[0];
    const bool is_ref = IsRef(buffer.source);
    if (!is_ref && buffer.source.node->op != "ReadVariableOp" &&
        (!buffer.has_other_readers || !HasLateReader(buffer)))
      return false;
    if (!IsPlain(writer.attrs.Type("T"))) {
      throw Unimplemented(writer, " would change ", writer.attrs.Type("T"),
                          " elements that a variable or a later reader holds; update a DeepCopy of them");
    }
    return !is_ref;
  }

  // Whether the buffer is fetched, or read after a write, through a tensor that did not pass that write.
  bool HasLateReader(const WrittenBuffer& buffer) const {
    std::vector<int> writes_before(passages_.size());
    for (const Node* node : order_) {
      int& writes = writes_before[node->id];
      ForEachEdge(*node, [&](Endpoint earlier) {
        const bool has_written = passages_[earlier.node->id].source == buffer.source &&
                                 ops_.TraitsOf(earlier.node->op).writes_input;
        writes = std::max(writes, writes_before[earlier.node->id] + (has_written ? 1 : 0));
      });
      if (node->op == "_Retval") writes = std::ssize(buffer.writers);
      for (const Endpoint input : node->inputs) {
        const Passage passage = PassageTo(input);
        if (passage.source == buffer.source && passage.writes < writes) return true;
      }
    }
    return false;
  }

  Node* AddBeside(const Node& node, std::string_view role, std::string op, std::vector<Endpoint> inputs,
                  Attrs attrs) {
    Node* added = graph_.Add(Cat(node.name, "/", role), std::move(op), std::move(inputs), std::move(attrs));
    added->device = node.device;
    FillDefaults(*ops_.FindSignature(added->op), added->attrs);
    return added;
  }

  void MoveToVariable(const WrittenBuffer& buffer) {
    const Node& writer = *buffer.writers[0];
    const DType dtype = writer.attrs.Type("T");
    Node* variable = AddBeside(writer, "storage", "TemporaryVariable", {},
                               {{"dtype", dtype}, {"shape", PartialShape(Shape())}});
    variable->controls = {buffer.source.node};
    Node* stored = AddBeside(writer, "store", "Assign", {{variable}, buffer.source},
                             {{"T", dtype}, {"validate_shape", false}});
    for (const Use use : uses_[buffer.source.node->id]) {
      if (use.input != Use::kControl && use.consumer->inputs[use.input] == buffer.source)
        use.consumer->inputs[use.input] = {stored};
    }
  }

  // The writer becomes an Identity that waits for the assignment, so that its readers do.
  void AssignBack(Node& writer, Endpoint read) {
    if (passages_[writer.id].enters_loop) {
      throw Unimplemented(writer, " would change a variable that was read outside its loop; use a ",
                          "ResourceScatter op, or update a DeepCopy");
    }
    const DType dtype = writer.attrs.Type("T");
    Node* write = AddBeside(writer, "write", writer.op, writer.inputs, writer.attrs);
    write->controls = std::move(writer.controls);
    Node* value = write;
    if (passages_[writer.id].is_reshaped) {
      Node* shape = AddBeside(writer, "shape", "Shape", {read}, {{"T", dtype}});
      value = AddBeside(writer, "restore_shape", "Reshape", {{write}, {shape}}, {{"T", dtype}});
    }
    const Endpoint variable = read.node->inputs.at(0);
    Node* assign = AddBeside(writer, "assign", "AssignVariableOp", {variable, {value}}, {{"dtype", dtype}});
    assign->device = variable.node->device;
    writer.op = "Identity";
    writer.inputs = {{write}};
    writer.controls = {assign};
  }

  Graph& graph_;
  const SignatureSource& ops_;
  const std::vector<Node*> order_;
  const std::vector<std::vector<Use>> uses_;
  // By id, for the nodes that share their first input.
  std::vector<Passage> passages_;
};

}  // namespace

void ExposeInplaceWrites(Graph& graph, const SignatureSource& ops) {
  if (std::ranges::any_of(graph.nodes(),
                          [&](const Node* node) { return ops.TraitsOf(node->op).writes_input; }))
    InplaceWrites(graph, ops).Expose();
}

}  // namespace runnel
