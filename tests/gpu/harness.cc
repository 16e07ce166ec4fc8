#include "gpu/harness.h"

#include <algorithm>

#include "gpu/devices.h"
#include "ops/all_ops.h"
#include "proto/config.pb.h"
#include "transfer/offload.h"

namespace runnel::test {
namespace {

void ThrowIfDue(WatchedGpu& gpu) {
  if (gpu.fault) throw cuda::Fault(*std::exchange(gpu.fault, std::nullopt));
}

class WatchedNet : public cuda::LoadedNet {
 public:
  WatchedNet(WatchedGpu& gpu, std::unique_ptr<cuda::LoadedNet> net) : gpu_(gpu), net_(std::move(net)) {}

  std::vector<std::shared_ptr<void>> Run(std::span<const void* const> inputs,
                                         std::vector<cuda::Event>* timeline) override {
    ThrowIfDue(gpu_);
    ++gpu_.runs;
    gpu_.uploads += static_cast<int>(std::ranges::count_if(inputs, std::identity()));
    return net_->Run(inputs, timeline);
  }

 private:
  WatchedGpu& gpu_;
  std::unique_ptr<cuda::LoadedNet> net_;
};

}  // namespace

std::unique_ptr<cuda::LoadedNet> WatchedGpu::Load(cuda::Net net) {
  static const Gpus* const gpus = new Gpus(OpenGpus(LoadCudaEngine(), {}, "float"));
  ThrowIfDue(*this);
  ++loads;
  return std::make_unique<WatchedNet>(*this, gpus->at(0)->gpu().Load(std::move(net)));
}

OnGpu::OnGpu(const GraphBuilder& builder, const std::shared_ptr<Device>& host) {
  Graph graph = builder.graph.Clone();
  Prune(graph);
  host->destination = std::make_shared<GpuDestination>(gpu, cuda::Card());
  for (const NodePlacement& placement : Offload(graph, {}, *host, *host)) {
    if (!placement.why_not.empty()) stayed += Cat(placement.op, ": ", placement.why_not, "\n");
  }
  for (const Node* node : graph.nodes()) parts += node->op == "_RunnelOffloaded" ? 1 : 0;
  executable_ = std::make_unique<Executable>(std::move(graph), AllOps(), host, nullptr);
}

std::vector<Tensor> OnGpu::Run(const std::vector<Tensor>& feeds, StepObserver* observer) const {
  auto step = std::make_shared<Step>();
  step->observer = observer;
  return executable_->Run(std::move(step), feeds);
}

}  // namespace runnel::test
