#include "cuda/runtime/memory.h"

#include <utility>

#include "cuda/kernels/source.h"

namespace runnel::cuda {
namespace {

std::string Mebibytes(uint64_t bytes) { return Text((bytes + (1 << 20) - 1) >> 20, " MiB"); }

}  // namespace

Heap::Heap(int card, uint64_t limit, bool reserves) : card_(card), limit_(limit > 0 ? limit : UINT64_MAX) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = card;
  Check(cudaMemPoolCreate(pool_.address(), &properties), "making a memory pool");
  if (!reserves || limit == 0) return;
  // A pool gives back only what it holds beyond this threshold.
  uint64_t everything = UINT64_MAX;
  Check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &everything), "reserving memory");
  Return(Take(limit), limit);
}

char* Heap::Take(size_t bytes) {
  const uint64_t before = used_.fetch_add(bytes);
  void* data = nullptr;
  const bool is_allowed = before + bytes <= limit_;
  const cudaError_t result =
      is_allowed ? cudaMallocFromPoolAsync(&data, bytes, pool_, stream_) : cudaErrorMemoryAllocation;
  if (result != cudaSuccess) used_ -= bytes;
  if (result == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw Fault(Fault::Kind::kOutOfMemory,
                Text("the GPU has no room for ", Mebibytes(bytes), " beside the ", Mebibytes(before),
                     " in use", is_allowed ? "" : ", under its limit of " + Mebibytes(limit_)));
  }
  Check(result, "allocating memory");
  stream_.Wait();
  return static_cast<char*>(data);
}

void Heap::Return(char* data, size_t bytes) noexcept {
  if (data == nullptr) return;
  cudaSetDevice(card_);
  cudaFreeAsync(data, stream_);
  cudaStreamSynchronize(stream_);
  used_ -= bytes;
}

void Block::Resize(size_t bytes) {
  if (bytes == bytes_) return;
  heap_->Return(std::exchange(data_, nullptr), std::exchange(bytes_, 0));
  if (bytes > 0) data_ = heap_->Take(bytes);
  bytes_ = bytes;
}

std::shared_ptr<char> AllocatePinned(size_t bytes) {
  void* data = nullptr;
  Check(cudaMallocHost(&data, bytes), Text("pinning ", Mebibytes(bytes), " of the host's memory"));
  return {static_cast<char*>(data), cudaFreeHost};
}

}  // namespace runnel::cuda
