#include "formats/trace/chrome_trace.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/trace/step_stats.h"
#include "graph/device_name.h"

namespace runnel {
namespace {

using Json = nlohmann::ordered_json;

struct Slice {
  std::string_view device;
  const proto::NodeExecStats* entry;
  TimelineLabel label;
  int64_t start_ns;
  int64_t length_ns;
  int process = 0;
  int thread = 0;

  bool sends() const { return label.op.ends_with("Send"); }
  bool receives() const { return label.op.ends_with("Recv"); }
  bool is_rpc() const { return label.op == "RecvTensor"; }
  int64_t end_ns() const { return start_ns + length_ns; }

  // From "TENSOR @PEER", or an RPC's "[SIZE] TENSOR from SENDER to RECEIVER".
  std::string_view tensor() const {
    const std::string_view head = label.arguments.substr(0, label.arguments.find(is_rpc() ? " from " : " @"));
    return head.substr(head.rfind(' ') + 1);
  }
};

// The NODE of "edge_NUMBER_NODE".
std::string_view SourceOfEdge(std::string_view tensor) {
  constexpr std::string_view kPrefix = "edge_";
  return tensor.starts_with(kPrefix) ? tensor.substr(tensor.find('_', kPrefix.size()) + 1) : "";
}

// A _Recv waits from the start of the step, which would bury the work. So it is drawn as its arrival.
std::vector<Slice> SlicesInOrder(const proto::StepStats& stats) {
  std::vector<Slice> slices;
  for (const proto::DeviceStepStats& device : stats.dev_stats()) {
    for (const proto::NodeExecStats& entry : device.node_stats()) {
      Slice& slice = slices.emplace_back(
          Slice{device.device(), &entry, ParseTimelineLabel(entry), StartNs(entry), LengthNs(entry)});
      if (slice.receives()) slice.start_ns += std::exchange(slice.length_ns, 0);
      // An arrow needs a slice to end in.
      slice.length_ns = std::max<int64_t>(slice.length_ns, 2);
    }
  }
  std::stable_sort(slices.begin(), slices.end(),
                   [](const Slice& a, const Slice& b) { return a.start_ns < b.start_ns; });
  return slices;
}

class TraceWriter {
 public:
  explicit TraceWriter(const proto::StepStats& stats) : slices_(SlicesInOrder(stats)) {}

  std::string Write() {
    for (const Slice& slice : slices_) processes_[TaskOfDevice(slice.device)];
    int number = 0;
    for (auto& [task, process] : processes_) {
      process = ++number;
      // Perfetto shows only what follows a name's last slash.
      const std::string title =
          absl::StrReplaceAll(ToAbsl(task), {{"/job:", ""}, {"/replica:0", ""}, {"/task", ""}});
      Add({{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", title}}}});
    }
    for (Slice& slice : slices_) AddSlice(slice);
    AddArrows();
    return "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[" + events_ + "\n]}\n";
  }

 private:
  struct Lane {
    int thread;
    int64_t free_from_ns;
  };

  void Add(const Json& event) {
    events_ += events_.empty() ? "\n" : ",\n";
    events_ += event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  double Micros(int64_t ns) const { return static_cast<double>(ns - slices_[0].start_ns) / 1e3; }

  // Slices of one thread may not overlap, so each takes the first lane that is free.
  int ThreadFor(const Slice& slice) {
    std::vector<Lane>& lanes = lanes_[{slice.device, slice.is_rpc()}];
    auto lane =
        std::find_if(lanes.begin(), lanes.end(), [&](Lane l) { return l.free_from_ns <= slice.start_ns; });
    if (lane == lanes.end()) {
      lane = lanes.insert(lane, {++last_thread_, 0});
      const std::string_view device = slice.device.substr(slice.device.rfind('/') + 1);
      Add({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", slice.process},
           {"tid", lane->thread},
           {"args", {{"name", Cat(device, slice.is_rpc() ? " receiving" : "")}}}});
    }
    lane->free_from_ns = slice.end_ns();
    return lane->thread;
  }

  void AddSlice(Slice& slice) {
    slice.process = processes_[TaskOfDevice(slice.device)];
    slice.thread = ThreadFor(slice);
    Json arguments{{"node", slice.entry->node_name()}, {"inputs", slice.label.arguments}};
    if (slice.receives()) arguments["waited_us"] = static_cast<double>(LengthNs(*slice.entry)) / 1e3;
    Add({{"ph", "X"},
         {"name", slice.label.op},
         {"cat", "op"},
         {"pid", slice.process},
         {"tid", slice.thread},
         {"ts", Micros(slice.start_ns)},
         {"dur", static_cast<double>(slice.length_ns) / 1e3},
         {"args", arguments}});
  }

  // A stock task traces neither _Send nor _Recv. There an arrow starts at the node that the edge is named
  // after, and ends at the RPC. In a loop, an edge's tensors arrive in the order in which they were sent.
  void AddArrows() {
    std::map<std::string_view, std::deque<const Slice*>> sent;
    std::set<std::string_view> received;
    for (const Slice& slice : slices_) {
      if (slice.sends()) sent[slice.tensor()].push_back(&slice);
      if (slice.receives()) received.insert(slice.tensor());
    }
    std::map<std::string_view, const Slice*> latest_by_node;
    std::vector<const Slice*> by_end;
    by_end.reserve(slices_.size());
    for (const Slice& slice : slices_) by_end.push_back(&slice);
    std::stable_sort(by_end.begin(), by_end.end(),
                     [](const Slice* a, const Slice* b) { return a->end_ns() < b->end_ns(); });
    for (const Slice* slice : by_end) {
      latest_by_node[slice->entry->node_name()] = slice;
      if (!slice->receives() && (!slice->is_rpc() || received.contains(slice->tensor()))) continue;
      std::deque<const Slice*>& senders = sent[slice->tensor()];
      const Slice* source = senders.empty() ? latest_by_node[SourceOfEdge(slice->tensor())] : senders.front();
      if (!senders.empty()) senders.pop_front();
      if (source != nullptr) AddArrow(*source, *slice);
    }
  }

  void AddArrow(const Slice& from, const Slice& to) {
    ++last_arrow_;
    for (const Slice* end : {&from, &to}) {
      Add({{"ph", end == &to ? "f" : "s"},
           {"bp", "e"},
           {"name", to.tensor()},
           {"cat", "transfer"},
           {"id", last_arrow_},
           {"pid", end->process},
           {"tid", end->thread},
           {"ts", Micros(end->end_ns() - 1)}});
    }
  }

  std::vector<Slice> slices_;
  std::map<std::string_view, int> processes_;
  std::map<std::pair<std::string_view, bool>, std::vector<Lane>> lanes_;
  // Perfetto takes a thread with its process's number for the main one.
  int last_thread_ = 1'000'000;
  int last_arrow_ = 0;
  std::string events_;
};

}  // namespace

std::string ChromeTrace(const proto::StepStats& stats) { return TraceWriter(stats).Write(); }

}  // namespace runnel
