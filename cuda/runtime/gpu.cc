#include "cuda/runtime/gpu.h"

#include <algorithm>
#include <deque>

#include "cuda/plan/arena.h"
#include "cuda/plan/passes.h"
#include "cuda/runtime/copies.h"
#include "cuda/runtime/launches.h"

namespace runnel::cuda {
namespace {

// cuDNN's fused attention needs Ampere.
constexpr int kFirstCapabilityWithAttention = 80;

// Waits for what a failed `body` left running, since its memory is about to be freed or used again.
template <class Body>
auto Guarded(const Stream& stream, const Body& body) {
  try {
    return body();
  } catch (const Fault& fault) {
    if (IsContextLost(stream)) throw Fault(Fault::Kind::kLost, fault.what());
    throw;
  }
}

size_t InputBytes(const Net& net) {
  size_t bytes = 0;
  for (const int input : net.inputs) bytes += Arena::Padded(net.buffers[input].bytes());
  return bytes;
}

class CudaNet : public LoadedNet {
 public:
  // The caller holds the context's mutex.
  CudaNet(std::shared_ptr<Context> context, Net net)
      : context_(std::move(context)), uploader_(InputBytes(net), context_->options) {
    Workshop workshop(*context_, net);
    bad_index_ = workshop.bad_index;
    const Arena arena(net);
    const Address memory{std::make_shared<Block>(context_->heap, arena.bytes)};
    // Tuning runs kernels on it.
    if (arena.bytes > 0)
      Check(cudaMemsetAsync(memory.get(), 0, arena.bytes, context_->stream), "clearing the arena");
    context_->stream.Wait();
    for (int buffer = 0; buffer < std::ssize(arena.offsets); ++buffer) {
      if (arena.offsets[buffer] != Arena::kElsewhere)
        workshop.Place(buffer, memory + arena.offsets[buffer], false);
    }
    bad_index() = 0;
    MakeLaunches(workshop);
    RefuseBadIndex();
    const auto address_of = [&](int buffer) { return workshop.AddressOf(View::Dense(buffer, {})); };
    for (const int input : net.inputs) inputs_.push_back({address_of(input), net.buffers[input].bytes()});
    for (const int output : net.outputs)
      outputs_.emplace_back(address_of(output), net.buffers[output].bytes());
    replay_ = Record(nullptr);
  }

  std::vector<std::shared_ptr<void>> Run(std::span<const void* const> inputs,
                                         std::vector<Event>* timeline) override {
    Guarded(stream_, [&] {
      Check(cudaSetDevice(context_->options.card), "choosing the GPU");
      if (timeline != nullptr && traced_replay_ == nullptr) PrepareToTrace();
      if (timeline != nullptr) markers_.front().Record(stream_);
      bad_index() = 0;
      uploader_.BeginStep();
      for (size_t index = 0; index < inputs.size(); ++index) {
        if (inputs[index] != nullptr)
          uploader_.Send(inputs[index], inputs_[index].address.get(), inputs_[index].bytes, stream_);
      }
      (timeline != nullptr ? traced_replay_ : replay_)->Launch(stream_);
      for (Downloader& output : outputs_) output.Start(stream_);
      if (timeline != nullptr) markers_.back().Record(stream_);
      stream_.Wait();
    });
    RefuseBadIndex();
    if (timeline != nullptr) ReadMarkers(*timeline);
    std::vector<std::shared_ptr<void>> outputs;
    outputs.reserve(outputs_.size());
    for (Downloader& output : outputs_) outputs.push_back(output.Take());
    return outputs;
  }

 private:
  struct Input {
    Address address;
    int64_t bytes = 0;
  };
  struct NamedLaunch {
    std::string name;
    std::string op;
    Launch launch;
  };

  int& bad_index() const { return *reinterpret_cast<int*>(bad_index_.get()); }
  void RefuseBadIndex() const {
    if (bad_index() != 0) throw Fault(Fault::Kind::kBadIndex, "a gather's index lies outside its table");
  }

  // A weight is on the GPU from its first reader to its last, and after that only if a launch holds it.
  void MakeLaunches(Workshop& workshop) {
    const Net& net = workshop.net;
    const Traffic traffic(net);
    Launch all;
    for (int index = 0; index < std::ssize(net.steps); ++index) {
      const Step& step = net.steps[index];
      try {
        for (const int buffer : ReadsOf(step.work)) {
          if (!workshop.IsPlaced(buffer)) workshop.Place(buffer, context_->Upload(net.buffers[buffer]), true);
        }
        const std::vector<int> writes = WritesOf(step.work);
        for (const int buffer : writes) {
          if (!workshop.IsPlaced(buffer))
            workshop.Place(buffer, {std::make_shared<Block>(context_->heap, net.buffers[buffer].bytes())},
                           true);
        }
        Launch launch = std::visit([&](const auto& work) { return LaunchFor(workshop, work); }, step.work);
        if (workshop.IsFixed(View::Dense(writes[0], {}))) {
          workshop.RunNow(launch);
        } else {
          all.Then(launches_.emplace_back(NamedLaunch{step.name, step.op, std::move(launch)}).launch);
        }
      } catch (const Fault& fault) {
        throw Fault(fault.kind(), Text("node '", step.name, "' (op ", step.op, "): ", fault.what()));
      }
      for (const int buffer : ReadsOf(step.work)) {
        if (workshop.IsFixed(View::Dense(buffer, {})) && traffic.readers[buffer].back() == index)
          workshop.Place(buffer, {}, true);
      }
    }
    workshop.scratch->Resize(all.scratch_bytes);
    workshop.workspace->Resize(all.workspace_bytes);
  }

  // With markers, the second and those after it stand around the launches.
  std::unique_ptr<Replay> Record(const std::deque<Marker>* markers) const {
    return std::make_unique<Replay>(context_->stream, [&] {
      for (size_t index = 0; index <= launches_.size(); ++index) {
        if (markers != nullptr) (*markers)[index + 1].Record(context_->stream, cudaEventRecordExternal);
        if (index == launches_.size()) break;
        for (const auto& call : launches_[index].launch.calls) call();
      }
    });
  }

  void PrepareToTrace() {
    const std::lock_guard lock(context_->mutex);
    while (markers_.size() < launches_.size() + 3) markers_.emplace_back();
    traced_replay_ = Record(&markers_);
  }

  void ReadMarkers(std::vector<Event>& timeline) const {
    timeline.push_back({"inputs", "CopyToGpu"});
    for (const NamedLaunch& launch : launches_) timeline.push_back({launch.name, launch.op});
    timeline.push_back({"outputs", "CopyToHost"});
    for (size_t index = 0; index < timeline.size(); ++index) {
      timeline[index].start = index > 0 ? timeline[index - 1].end : 0;
      timeline[index].end = markers_[index + 1].MicrosecondsSince(markers_.front());
    }
  }

  const std::shared_ptr<Context> context_;
  Stream stream_;
  Uploader uploader_;
  std::shared_ptr<char> bad_index_;
  std::vector<Input> inputs_;
  std::vector<Downloader> outputs_;
  std::vector<NamedLaunch> launches_;
  std::deque<Marker> markers_;
  std::unique_ptr<Replay> replay_;
  std::unique_ptr<Replay> traced_replay_;
};

}  // namespace

CudaGpu::CudaGpu(GpuOptions options) : options_(std::move(options)) {
  if (options_.reserves_memory) context();
}

std::shared_ptr<Context> CudaGpu::context() {
  Check(cudaSetDevice(options_.card), "choosing the GPU");
  const std::lock_guard lock(mutex_);
  if (context_ == nullptr) context_ = std::make_shared<Context>(options_);
  return context_;
}

std::unique_ptr<LoadedNet> CudaGpu::Load(Net net) {
  const std::shared_ptr<Context> shared = context();
  const std::lock_guard lock(shared->mutex);
  const auto load = [&](bool fuses_attention) {
    Net planned = net;
    Optimize(planned, {options_.precision, fuses_attention});
    return Guarded(shared->stream, [&] { return std::make_unique<CudaNet>(shared, std::move(planned)); });
  };
  try {
    return load(shared->capability >= kFirstCapabilityWithAttention);
  } catch (const Fault& fault) {
    // Only cuDNN knows which attention it can fuse.
    if (fault.kind() != Fault::Kind::kUnsupported) throw;
    return load(false);
  }
}

}  // namespace runnel::cuda
