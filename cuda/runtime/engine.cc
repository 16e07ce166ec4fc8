#include "cuda/engine.h"

#include "cuda/runtime/gpu.h"

namespace runnel::cuda {
namespace {

class CudaEngine : public Engine {
 public:
  std::vector<Card> ListCards() const override {
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorInsufficientDriver) {
      throw Fault(Fault::Kind::kNoGpu, Text("the NVIDIA driver is missing, or too old; install one for CUDA ",
                                            CUDART_VERSION / 1000));
    }
    if (result != cudaSuccess) {
      throw Fault(Fault::Kind::kNoGpu, Text("the NVIDIA driver offers no GPU: ", cudaGetErrorString(result),
                                            "; check nvidia-smi and CUDA_VISIBLE_DEVICES"));
    }
    std::vector<Card> cards;
    for (int card = 0; card < count; ++card) {
      cudaDeviceProp properties{};
      Check(cudaGetDeviceProperties(&properties, card), "asking for the GPU's name");
      cards.push_back({properties.name, properties.totalGlobalMem});
    }
    return cards;
  }

  std::shared_ptr<Gpu> Open(const GpuOptions& options) const override {
    return std::make_shared<CudaGpu>(options);
  }
};

}  // namespace

const Engine* runnel_cuda_engine_1() {
  static const CudaEngine engine;
  return &engine;
}

}  // namespace runnel::cuda
