#include "cuda/runtime/copies.h"

#include <algorithm>
#include <cstring>

#include "cuda/plan/arena.h"

namespace runnel::cuda {
namespace {

constexpr size_t kMostStagingBytes = 64 << 20;
constexpr size_t kPieceBytes = 4 << 20;
constexpr size_t kFewestBytesToLend = 64 << 10;
constexpr size_t kMostLoans = 3;

}  // namespace

Uploader::Uploader(size_t bytes_in_a_step, const GpuOptions& options)
    : options_(options),
      capacity_(std::clamp<size_t>(bytes_in_a_step, 1, kMostStagingBytes)),
      staging_(AllocatePinned(capacity_)) {}

void Uploader::Send(const void* from, char* to, size_t bytes, const Stream& stream) {
  for (size_t done = 0; done < bytes;) {
    const size_t piece = std::min(bytes - done, kPieceBytes);
    if (used_ + piece > capacity_) {
      stream.Wait();
      used_ = 0;
    }
    char* const staged = staging_.get() + used_;
    const char* const source = static_cast<const char*>(from) + done;
    if (options_.copy) {
      options_.copy(staged, source, piece);
    } else {
      std::memcpy(staged, source, piece);
    }
    Check(cudaMemcpyAsync(to + done, staged, piece, cudaMemcpyHostToDevice, stream), "copying an input");
    used_ += Arena::Padded(static_cast<int64_t>(piece));
    done += piece;
  }
}

void Downloader::Start(const Stream& stream) {
  const auto free = std::ranges::find_if(loans_, [](const auto& loan) { return !loan->is_out; });
  landing_ = free != loans_.end() ? *free : nullptr;
  if (landing_ == nullptr && bytes_ >= kFewestBytesToLend && loans_.size() < kMostLoans) {
    landing_ = std::make_shared<Loan>();
    landing_->memory = AllocatePinned(bytes_);
    loans_.push_back(landing_);
  }
  Check(cudaMemcpyAsync((landing_ != nullptr ? landing_->memory : spare_).get(), from_.get(), bytes_,
                        cudaMemcpyDeviceToHost, stream),
        "copying an output");
}

std::shared_ptr<void> Downloader::Take() {
  if (landing_ != nullptr) {
    landing_->is_out = true;
    return {landing_->memory.get(), [loan = landing_](void* /*memory*/) { loan->is_out = false; }};
  }
  std::shared_ptr<void> copy(::operator new(bytes_), [](void* memory) { ::operator delete(memory); });
  std::memcpy(copy.get(), spare_.get(), bytes_);
  return copy;
}

}  // namespace runnel::cuda
