#include "cuda/runtime/handles.h"

#include "cuda/kernels/source.h"

namespace runnel::cuda {

void Check(cudaError_t result, std::string_view what) {
  if (result == cudaSuccess) return;
  // Or else a library would take it for an error of its own next call.
  cudaGetLastError();
  throw Fault(result == cudaErrorMemoryAllocation ? Fault::Kind::kOutOfMemory : Fault::Kind::kFailed,
              Text(what, " failed: ", cudaGetErrorString(result)));
}

bool IsContextLost(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  const bool is_lost = cudaStreamSynchronize(stream) != cudaSuccess;
  cudaGetLastError();
  return is_lost;
}

double Marker::MicrosecondsSince(const Marker& earlier) const {
  float milliseconds = 0;
  Check(cudaEventElapsedTime(&milliseconds, earlier, *this), "reading an event's time");
  return milliseconds * 1e3;
}

Replay::Replay(const Stream& stream, const std::function<void()>& launch) {
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "recording a graph");
  try {
    launch();
  } catch (...) {
    cudaStreamEndCapture(stream, graph.address());
    cudaGetLastError();
    throw;
  }
  Check(cudaStreamEndCapture(stream, graph.address()), "recording a graph");
  Check(cudaGraphInstantiate(graph_.address(), graph), "preparing a graph");
}

}  // namespace runnel::cuda
