#include "compiler/partition/transfers.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "compiler/place/edge_types.h"
#include "compiler/place/placer.h"
#include "graph/device_name.h"
#include "runtime/frames.h"

namespace runnel {
namespace {

constexpr int kRootFrame = 0;

Node* AddOn(Graph& graph, const std::string& device, std::string name, std::string op,
            std::vector<Endpoint> inputs, Attrs attrs) {
  Node* node = graph.Add(std::move(name), std::move(op), std::move(inputs), std::move(attrs));
  node->device = device;
  return node;
}

// Enter and NextIteration give a value in only some iterations, and a _Recv would wait in all of them. A loop
// constant that enters on its reader's device also crosses once, and not in every iteration.
bool BelongsWithReader(const Node& node, const PartitionOptions& options) {
  if (node.op == "RefEnter") return !node.attrs.Bool("is_constant");
  if (node.op == "_Arg") return !node.attrs.Has(kIsFixed);
  return node.op == "Enter" || IsOp(node, "NextIteration") ||
         (node.op == "Const" && options.copies_constants);
}

void CopySourcesToReaders(Graph& graph, const PartitionOptions& options) {
  std::map<std::pair<const Node*, std::string>, Node*> copies;
  std::map<const Node*, Node*> originals;
  const auto bring = [&](Node*& source, const std::string& device) {
    if (source->device == device || !BelongsWithReader(*source, options)) return;
    // Only originals are copied, so that no device gets the same argument twice.
    if (originals.contains(source)) source = originals[source];
    if (source->device == device) return;
    Node*& copy = copies[{source, device}];
    if (copy == nullptr) {
      // A reader on another device takes a ref's value.
      const std::string op = source->op.starts_with("Ref") ? source->op.substr(3) : source->op;
      copy = AddOn(graph, device, source->name, op, source->inputs, source->attrs);
      copy->controls = source->controls;
      originals[copy] = source;
    }
    source = copy;
  };
  for (int id = 0; id < graph.size(); ++id) {
    Node& node = *graph.node(id);
    if (node.op == "_Retval") node.device = node.inputs[0].node->device;
    for (Endpoint& input : node.inputs) bring(input.node, node.device);
    for (Node*& control : node.controls) bring(control, node.device);
  }
}

// A ref is read only after its reader's control inputs have run, so its transfer must wait for them too.
void DelayRefReads(Graph& graph, const EdgeTypes& types) {
  for (Node* node : graph.nodes()) {
    if (node->controls.empty() || IsOp(*node, "Merge")) continue;
    for (Endpoint& input : node->inputs) {
      const std::optional<PortType> type = types.Output(input);
      if (input.node->device == node->device || !type || !type->is_ref) continue;
      input = {AddOn(graph, input.node->device, input.node->name + "/value", "Identity", {input},
                     {{"T", type->dtype}})};
      input.node->controls = node->controls;
    }
  }
}

class EdgeSplitter {
 public:
  EdgeSplitter(Graph& graph, const SignatureSource& ops, const PartitionOptions& options)
      : graph_(graph),
        options_(options),
        types_(graph, ops),
        frames_(FindFrames(graph)),
        loops_(frames_.list.size()) {
    for (Node* node : graph.nodes()) {
      Loop& loop = loops_[frames_.of_outputs[node->id]];
      if (node->op == "LoopCond" && loop.condition == nullptr) loop.condition = node;
      if (IsOp(*node, "Enter")) loop.enter = node;
    }
  }

  void Run() {
    for (Node* node : graph_.nodes()) {
      Require(node->op != "_Retval" || frames_.of_inputs[node->id] == kRootFrame, "'", node->name,
              "' is inside a loop; fetch only tensors outside loops");
      for (size_t index = 0; index < node->inputs.size(); ++index) {
        Endpoint& input = node->inputs[index];
        if (input.node->device == node->device) continue;
        const DType dtype = CrossingType(*node, index);
        input = Received(input, dtype, frames_.of_outputs[input.node->id], node->device);
      }
      CutControls(*node);
    }
  }

 private:
  struct Loop {
    Node* condition = nullptr;
    const Node* enter = nullptr;
    // By device: a node that is live in every iteration.
    std::map<std::string, Node*> pivots;
  };

  DType CrossingType(const Node& consumer, size_t index) const {
    const Endpoint input = consumer.inputs[index];
    if (const std::optional<PortType> type = types_.Output(input)) return type->dtype;
    if (const std::optional<PortType> type = types_.Input(consumer, index)) return type->dtype;
    throw Unimplemented("Runnel knows neither ", *input.node, " nor ", consumer,
                        ", and so cannot send between them; put them on one device, or an Identity between");
  }

  Node* AddSignal(std::string name, const std::string& device) {
    Node* signal = graph_.AddConstant(std::move(name), Tensor(DType::kFloat, {0}));
    signal->device = device;
    return signal;
  }

  // All the control inputs that lie on one other device cross as one empty tensor.
  void CutControls(Node& node) {
    std::map<std::string, std::vector<Node*>> remote;
    std::erase_if(node.controls, [&](Node* control) {
      if (control->device != node.device) remote[control->device].push_back(control);
      return control->device != node.device;
    });
    for (auto& [device, sources] : remote) {
      std::sort(sources.begin(), sources.end(), [](const Node* a, const Node* b) { return a->id < b->id; });
      Node*& arrival = arrivals_[{sources, node.device}];
      if (arrival == nullptr) {
        Node* signal = AddSignal(sources[0]->name + "/signal", device);
        signal->controls = sources;
        // In stock's executor only a _Recv's value is dead, not the _Recv itself.
        const Endpoint value =
            Received({signal}, DType::kFloat, frames_.of_inputs[node.id], node.device, true);
        arrival = AddOn(graph_, node.device, signal->name + "/arrived", "Identity", {value},
                        {{"T", DType::kFloat}});
      }
      node.controls.push_back(arrival);
    }
  }

  Endpoint Cast(Endpoint value, DType from, DType to) {
    return {AddOn(graph_, value.node->device, value.node->name + "/cast", "Cast", {value},
                  {{"SrcT", from}, {"DstT", to}, {"Truncate", true}})};
  }

  Endpoint Received(Endpoint value, DType dtype, int frame, const std::string& device,
                    bool is_signal = false) {
    const Node& source = *value.node;
    if (source.device == device) return value;
    Pivot(frame, source.device);
    Node* pivot = Pivot(frame, device);
    Endpoint& received = received_[{&source, value.port, device}];
    if (received.node != nullptr) return received;

    const bool truncates = options_.truncates_floats && dtype == DType::kFloat && !is_signal &&
                           TaskOfDevice(source.device) != TaskOfDevice(device);
    const DType sent_type = truncates ? DType::kBFloat16 : dtype;
    const TransferEdge edge{source.device, options_.incarnations.at(source.device), device,
                            Cat("edge_", received_.size(), "_", source.name)};
    Node* send = AddOn(graph_, source.device, source.name, "",
                       {truncates ? Cast(value, dtype, sent_type) : value}, {});
    MakeTransfer(*send, edge, sent_type, false);
    graph_.targets.push_back(send);
    Node* receive = AddOn(graph_, device, source.name, "", {}, {});
    MakeTransfer(*receive, edge, sent_type, false);
    if (pivot != nullptr) receive->controls.push_back(pivot);
    return received = truncates ? Cast({receive}, sent_type, dtype) : Endpoint{receive};
  }

  // A node on `device` that runs in each iteration of `frame`, so that a control edge from it puts a _Recv in
  // that frame. It is the Merge of a small loop that follows the real one's condition. Null outside any loop.
  Node* Pivot(int frame, const std::string& device) {
    if (frame == kRootFrame) return nullptr;
    Loop& loop = loops_[frame];
    Node*& merge = loop.pivots[device];
    if (merge != nullptr) return merge;
    const std::string& frame_name = frames_.list[frame].name;
    Require(loop.condition != nullptr, "loop '", frame_name,
            "' spans devices but has no LoopCond; add one, or keep the loop on one device");
    const std::string name = loop.condition->name + "/follower";
    const auto add = [&](const char* op, std::vector<Endpoint> inputs) {
      return AddOn(graph_, device, Cat(name, "/", op), op, std::move(inputs), {{"T", DType::kFloat}});
    };
    Node* outer = Pivot(frames_.list[frame].parent, device);
    Node* enter = add("Enter", {{outer != nullptr ? outer : AddSignal(name, device)}});
    enter->attrs.Set("frame_name", frame_name);
    enter->attrs.Set("parallel_iterations", loop.enter->attrs.Int("parallel_iterations"));
    merge = add("Merge", {{enter}, {enter}});
    merge->attrs.Set("N", int64_t{2});
    const Endpoint goes_on = Received({loop.condition}, DType::kBool, frame, device);
    merge->inputs[1] = {add("NextIteration", {{add("Switch", {{merge}, goes_on}), 1}})};
    graph_.targets.push_back(merge);
    return merge;
  }

  Graph& graph_;
  const PartitionOptions& options_;
  const EdgeTypes types_;
  const Frames frames_;
  std::vector<Loop> loops_;  // By frame.
  std::map<std::tuple<const Node*, int, std::string>, Endpoint> received_;
  std::map<std::pair<std::vector<Node*>, std::string>, Node*> arrivals_;
};

}  // namespace

int AddTransfers(Graph& graph, const SignatureSource& ops, const PartitionOptions& options) {
  DelayRefReads(graph, EdgeTypes(graph, ops));
  CopySourcesToReaders(graph, options);
  Prune(graph);
  const int first_new = graph.size();
  EdgeSplitter(graph, ops, options).Run();
  return first_new;
}

void MakeTransfer(Node& node, const TransferEdge& edge, DType dtype, bool is_client_terminated) {
  const bool sends = !node.inputs.empty();
  node.op = sends ? "_Send" : "_Recv";
  node.attrs = {{sends ? "T" : "tensor_type", dtype},
                {"tensor_name", edge.tensor_name},
                {"send_device", edge.send_device},
                {"send_device_incarnation", static_cast<int64_t>(edge.send_incarnation)},
                {"recv_device", edge.recv_device},
                {"client_terminated", is_client_terminated}};
}

void NameTransfer(Node& node, int64_t& last_number) {
  std::replace(node.name.begin(), node.name.end(), ':', '_');
  node.name = Cat(node.inputs.empty() ? "_recv_" : "_send_", node.name, "_S", ++last_number);
}

}  // namespace runnel
