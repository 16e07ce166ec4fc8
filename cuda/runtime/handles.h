#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>

#include "cuda/net/fault.h"

namespace runnel::cuda {

// Throws a Fault that names `what`, unless the call succeeded.
void Check(cudaError_t result, std::string_view what);

// After a failure: whether it has made CUDA refuse all further work, as a bad address in a kernel does.
bool IsContextLost(cudaStream_t stream);

// Owns a handle of CUDA or of one of its libraries.
template <class Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  // For the call that creates it.
  Handle* address() { return &handle_; }
  operator Handle() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

struct Stream : Owned<cudaStream_t, cudaStreamDestroy> {
  Stream() { Check(cudaStreamCreateWithFlags(address(), cudaStreamNonBlocking), "making a stream"); }
  void Wait() const { Check(cudaStreamSynchronize(*this), "running kernels"); }
};

struct Marker : Owned<cudaEvent_t, cudaEventDestroy> {
  Marker() { Check(cudaEventCreate(address()), "making an event"); }
  void Record(cudaStream_t stream, unsigned flags = cudaEventRecordDefault) const {
    Check(cudaEventRecordWithFlags(*this, stream, flags), "recording an event");
  }
  double MicrosecondsSince(const Marker& earlier) const;
};

// What `launch` puts on a stream, recorded so that it replays with one call.
class Replay {
 public:
  Replay(const Stream& stream, const std::function<void()>& launch);
  void Launch(cudaStream_t stream) const { Check(cudaGraphLaunch(graph_, stream), "launching a graph"); }

 private:
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace runnel::cuda
