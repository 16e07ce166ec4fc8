#include "cuda/runtime/context.h"

#include <array>

namespace runnel::cuda {
namespace {

int CapabilityOf(int card) {
  int major = 0;
  int minor = 0;
  Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card), "asking for the GPU's kind");
  Check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card), "asking for the GPU's kind");
  return major * 10 + minor;
}

// It holds the host's copy too, so that no other weight can come to have that address.
struct Weight : Block {
  Weight(std::shared_ptr<Heap> heap, const Buffer& buffer)
      : Block(std::move(heap), buffer.bytes()), original(buffer.constant) {}
  std::shared_ptr<const void> original;
};

}  // namespace

void Check(cublasStatus_t result, std::string_view what) {
  if (result == CUBLAS_STATUS_SUCCESS) return;
  throw Fault(result == CUBLAS_STATUS_NOT_SUPPORTED  ? Fault::Kind::kUnsupported
              : result == CUBLAS_STATUS_ALLOC_FAILED ? Fault::Kind::kOutOfMemory
                                                     : Fault::Kind::kFailed,
              Text(what, " failed in cuBLAS: ", cublasGetStatusString(result)));
}

void Check(cudnnStatus_t result, std::string_view what) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> cause{};
  cudnnGetLastErrorString(cause.data(), cause.size());
  const int category = CUDNN_STATUS_CATEGORY(result);
  throw Fault(category == CUDNN_STATUS_NOT_SUPPORTED                           ? Fault::Kind::kUnsupported
              : result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? Fault::Kind::kOutOfMemory
                                                                               : Fault::Kind::kFailed,
              Text(what, " failed in cuDNN: ", cudnnGetErrorString(result), " ", cause.data()));
}

Context::Context(GpuOptions settings)
    : options(std::move(settings)),
      capability(CapabilityOf(options.card)),
      heap(std::make_shared<Heap>(options.card, options.memory_limit, options.reserves_memory)),
      kernels(capability) {}

cublasLtHandle_t Context::BlasLt() {
  if (blas_lt_ == nullptr) Check(cublasLtCreate(blas_lt_.address()), "starting");
  return blas_lt_;
}

cublasHandle_t Context::Blas() {
  if (blas_ == nullptr) {
    Check(cublasCreate(blas_.address()), "starting");
    Check(cublasSetStream(blas_, stream), "starting");
    Check(cublasSetMathMode(blas_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "starting");
  }
  return blas_;
}

cudnnHandle_t Context::Dnn() {
  if (dnn_ == nullptr) {
    Check(cudnnCreate(dnn_.address()), "starting");
    Check(cudnnSetStream(dnn_, stream), "starting");
  }
  return dnn_;
}

Address Context::Upload(const Buffer& weight) {
  const std::pair key(weight.constant.get(), weight.bytes());
  if (std::shared_ptr<Block> block = weights_[key].lock()) return {block};
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  const auto block = std::make_shared<Weight>(heap, weight);
  Check(cudaMemcpyAsync(block->data(), key.first, key.second, cudaMemcpyHostToDevice, stream),
        "copying a weight");
  stream.Wait();
  weights_[key] = block;
  return {block};
}

}  // namespace runnel::cuda
