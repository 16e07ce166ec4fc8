// Takes the place of librunnel_cuda.so in tests, so that all that leads to a GPU is tested without one.
#include "cuda/plan/arena.h"
#include "cuda/plan/passes.h"
#include "cuda/tests/twin.h"

namespace runnel::cuda {
namespace {

class TwinGpu : public Gpu {
 public:
  explicit TwinGpu(GpuOptions options) : options_(std::move(options)) {}

  std::unique_ptr<LoadedNet> Load(Net net) override {
    Optimize(net, {options_.precision, true});
    if (options_.memory_limit > 0 && Arena(net).bytes > options_.memory_limit)
      throw Fault(Fault::Kind::kOutOfMemory, "the GPU has no room under its limit");
    return test::LoadTwin(std::move(net));
  }

 private:
  const GpuOptions options_;
};

class TwinEngine : public Engine {
 public:
  std::vector<Card> ListCards() const override { return {{"the CPU twin", uint64_t{16} << 30}}; }
  std::shared_ptr<Gpu> Open(const GpuOptions& options) const override {
    return std::make_shared<TwinGpu>(options);
  }
};

}  // namespace

const Engine* runnel_cuda_engine_1() {
  static const TwinEngine engine;
  return &engine;
}

}  // namespace runnel::cuda
