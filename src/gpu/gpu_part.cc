#include "gpu/gpu_part.h"

#include <algorithm>

#include "base/log.h"
#include "gpu/lowering/lower.h"
#include "graph/attr_key.h"
#include "ops/all_ops.h"
#include "rewrite/fuse.h"

namespace runnel {
namespace {

constexpr int64_t kMostLoaded = 8;
constexpr size_t kMostRemembered = 256;
// Loading takes seconds. So after the first shapes, others must come again, and often if they are to displace
// some.
constexpr int64_t kStepsToLoad = 2;
constexpr int64_t kStepsToDisplace = 64;

}  // namespace

struct GpuPart::Loaded {
  struct Sent {
    uint64_t version = 0;
    const void* data = nullptr;
  };

  std::vector<int> inputs;
  std::vector<cuda::LoweredPiece::Result> results;

  std::mutex mutex;
  std::unique_ptr<cuda::LoadedNet> net;
  std::vector<Sent> sent;
};

GpuPart::GpuPart(Piece piece, InputRoles roles, std::shared_ptr<const GpuDestination> destination,
                 std::string lane)
    : piece_(std::move(piece)),
      roles_(std::move(roles)),
      destination_(std::move(destination)),
      lane_(std::move(lane)) {}

std::vector<Tensor> GpuPart::Run(std::span<const Tensor> inputs, Cancellation& cancellation) {
  return RunAnywhere(inputs, cancellation, nullptr);
}

std::vector<Tensor> GpuPart::RunObserved(std::span<const Tensor> inputs, Cancellation& cancellation,
                                         StepObserver& observer) {
  return RunAnywhere(inputs, cancellation, &observer);
}

std::vector<Tensor> GpuPart::RunAnywhere(std::span<const Tensor> inputs, Cancellation& cancellation,
                                         StepObserver* observer) {
  try {
    const std::shared_ptr<Loaded> loaded = destination_->is_lost ? nullptr : Find(inputs);
    if (cancellation.cancelled()) throw Error(cancellation.reason());
    if (loaded != nullptr) return RunOnGpu(*loaded, inputs, observer);
  } catch (const cuda::Fault& fault) {
    if (fault.kind() == cuda::Fault::Kind::kLost) destination_->is_lost = true;
    if (fault.kind() != cuda::Fault::Kind::kBadIndex) throw ErrorFor(fault);
  }
  return RunOnHost(inputs);
}

std::string GpuPart::KeyOf(std::span<const Tensor> inputs) const {
  Require(inputs.size() == piece_.arguments.size(), "it takes ", piece_.arguments.size(), " inputs");
  std::string key;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    key += {static_cast<char>(input.dtype()), static_cast<char>(input.rank())};
    key.append(reinterpret_cast<const char*>(input.shape().begin()), input.rank() * sizeof(int64_t));
    if (roles_.is_baked[index]) key += AttrKey(input);
  }
  return key;
}

std::shared_ptr<GpuPart::Loaded> GpuPart::Find(std::span<const Tensor> inputs) {
  std::string key = KeyOf(inputs);
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find(variants_, key, &Variant::key);
  if (found == variants_.end()) found = variants_.insert(found, {std::move(key)});
  variants_.splice(variants_.begin(), variants_, found);
  if (variants_.size() > kMostRemembered) variants_.pop_back();
  Variant& variant = variants_.front();
  if (variant.loaded != nullptr || variant.is_refused) return variant.loaded;

  const auto is_loaded = [](const Variant& other) { return other.loaded != nullptr; };
  const auto unload_oldest = [&] {
    const auto oldest = std::find_if(variants_.rbegin(), variants_.rend(), is_loaded);
    if (oldest != variants_.rend()) *oldest = {std::move(oldest->key)};
    return oldest != variants_.rend();
  };
  const int64_t count = std::ranges::count_if(variants_, is_loaded);
  if (++variant.steps < (count == 0 ? 1 : count < kMostLoaded ? kStepsToLoad : kStepsToDisplace))
    return nullptr;
  if (count == kMostLoaded) unload_oldest();
  for (;;) {
    try {
      variant.loaded = Load(inputs);
      variant.is_refused = variant.loaded == nullptr;
      return variant.loaded;
    } catch (const cuda::Fault& fault) {
      if (fault.kind() != cuda::Fault::Kind::kOutOfMemory || !unload_oldest()) throw;
    }
  }
}

std::shared_ptr<GpuPart::Loaded> GpuPart::Load(std::span<const Tensor> inputs) {
  const auto refuse = [&](std::string_view reason) {
    if (std::ranges::none_of(variants_, &Variant::is_refused))
      LogInfo(Cat("for some shapes, the host runs what was meant for the GPU: ", reason));
    return nullptr;
  };
  for (size_t index = 0; index < inputs.size(); ++index)
    Require(inputs[index].dtype() == piece_.arguments[index]->attrs.Type("T"), "its input ", index, " is a ",
            inputs[index]);
  cuda::LoweredPiece lowered;
  if (const Status status = Capture([&] { lowered = cuda::LowerPiece(piece_, inputs, roles_.is_baked); });
      !status.ok())
    return refuse(ToStd(status.message()));
  auto loaded = std::make_shared<Loaded>();
  loaded->inputs = std::move(lowered.inputs);
  loaded->results = std::move(lowered.results);
  try {
    loaded->net = destination_->gpu().Load(std::move(lowered.net));
  } catch (const cuda::Fault& fault) {
    if (fault.kind() != cuda::Fault::Kind::kUnsupported) throw;
    return refuse(fault.what());
  }
  return loaded;
}

std::vector<Tensor> GpuPart::RunOnGpu(Loaded& loaded, std::span<const Tensor> inputs,
                                      StepObserver* observer) {
  std::vector<Loaded::Sent> sending(loaded.inputs.size());
  std::vector<const void*> pointers(loaded.inputs.size());
  std::vector<cuda::Event> events;
  std::unique_lock lock(loaded.mutex);
  // A run that fails leaves nothing known of what the GPU holds.
  const std::vector<Loaded::Sent> sent = std::exchange(loaded.sent, {});
  for (size_t index = 0; index < pointers.size(); ++index) {
    const Tensor& input = inputs[loaded.inputs[index]];
    const Loaded::Sent now =
        sending[index] = {roles_.may_stay[loaded.inputs[index]] ? input.version() : 0, input.raw()};
    const bool is_there = now.version != 0 && !sent.empty() && sent[index].version == now.version &&
                          sent[index].data == now.data;
    pointers[index] = is_there ? nullptr : now.data;
  }
  const std::vector<std::shared_ptr<void>> outputs =
      loaded.net->Run(pointers, observer != nullptr ? &events : nullptr);
  loaded.sent = std::move(sending);
  lock.unlock();
  if (observer != nullptr) Report(events, *observer);

  std::vector<Tensor> results;
  results.reserve(loaded.results.size());
  for (auto output = outputs.begin(); const cuda::LoweredPiece::Result& result : loaded.results) {
    results.push_back(result.constant.has_value()
                          ? result.constant
                          : Tensor::Adopt(result.dtype, result.shape, output->get(), *output));
    if (!result.constant.has_value()) ++output;
  }
  return results;
}

// The GPU has a clock of its own. Its last event has just ended.
void GpuPart::Report(const std::vector<cuda::Event>& events, StepObserver& observer) {
  const auto now = StepObserver::Clock::now();
  const auto time_of = [&](double microseconds) {
    return now - std::chrono::nanoseconds(static_cast<int64_t>((events.back().end - microseconds) * 1e3));
  };
  const std::lock_guard lock(mutex_);
  for (const cuda::Event& event : events) {
    observer.OnKernel({*names_.insert(event.name).first, *names_.insert(event.op).first, lane_,
                       time_of(event.start), time_of(event.end)});
  }
}

std::vector<Tensor> GpuPart::RunOnHost(std::span<const Tensor> inputs) {
  std::unique_lock lock(mutex_);
  if (on_host_ == nullptr) {
    Graph graph = piece_.graph.Clone();
    FuseKernels(graph, {});
    on_host_ = std::make_unique<Executable>(std::move(graph), AllOps(), std::make_shared<Device>(), nullptr);
  }
  lock.unlock();
  return on_host_->Run(std::make_shared<Step>(), {inputs.begin(), inputs.end()});
}

}  // namespace runnel
