#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn_graph.h>

#include <map>
#include <mutex>

#include "cuda/engine.h"
#include "cuda/runtime/compiler.h"
#include "cuda/runtime/memory.h"

namespace runnel::cuda {

// What all the nets on one Gpu share. Make and use it on a thread whose current device is its card.
struct Context {
  explicit Context(GpuOptions settings);

  // Made when first needed, since each takes time and memory.
  cublasLtHandle_t BlasLt();
  cublasHandle_t Blas();
  cudnnHandle_t Dnn();

  // Nets that hold the same weight on the host share it on the GPU.
  Address Upload(const Buffer& weight);

  const GpuOptions options;
  const int capability;
  const std::shared_ptr<Heap> heap;

  // It guards all that follows, and the functions above. A net that is loaded runs without it.
  std::mutex mutex;
  // For tuning, and for recording graphs.
  Stream stream;
  KernelCache kernels;
  // Which candidate was fastest, by a description of the work.
  std::map<std::string, size_t> choices;
  // For tests: every choice falls on the first candidate that works, from the one of this number on.
  std::optional<size_t> forced_choice;

 private:
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_lt_;
  Owned<cublasHandle_t, cublasDestroy> blas_;
  Owned<cudnnHandle_t, cudnnDestroy> dnn_;
  std::map<std::pair<const void*, int64_t>, std::weak_ptr<Block>> weights_;
};

// A library that has no kernel for the work gives kUnsupported.
void Check(cublasStatus_t result, std::string_view what);
void Check(cudnnStatus_t result, std::string_view what);

}  // namespace runnel::cuda
