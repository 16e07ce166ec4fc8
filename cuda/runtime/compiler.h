#pragma once

#include <map>
#include <memory>
#include <string>

#include "cuda/kernels/source.h"
#include "cuda/runtime/handles.h"

namespace runnel::cuda {

// Machine code for a compute capability such as 90. It needs no GPU.
std::string Compile(const std::string& text, int capability);

struct CompiledKernel {
  std::shared_ptr<const void> library;
  cudaKernel_t kernel = nullptr;
};

// Compiles a text only if no kernel that is still in use came from it.
class KernelCache {
 public:
  explicit KernelCache(int capability) : capability_(capability) {}
  CompiledKernel Get(const KernelSource& source);

 private:
  using Library = Owned<cudaLibrary_t, cudaLibraryUnload>;

  const int capability_;
  std::map<std::string, std::weak_ptr<Library>> libraries_;
};

}  // namespace runnel::cuda
