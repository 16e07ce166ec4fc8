#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/net/net.h"

namespace runnel::cuda {

// A kernel as CUDA C++, which is compiled after the prelude. Each of its parameters is a pointer.
struct KernelSource {
  std::string text;
  int64_t threads = 0;
  int block = 128;
  std::string entry = "run";
};

// The files *.cuh of this folder, which the build embeds.
extern const std::string_view kPreludeText;
extern const std::string_view kWindowText;
extern const std::string_view kPatchesText;
extern const std::string_view kWinogradText;

template <class... Pieces>
std::string Text(const Pieces&... pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

inline const char* NameOf(Type type) {
  constexpr const char* kNames[] = {"float", "Half", "int", "long long", "unsigned char", "bool"};
  return kNames[static_cast<int>(type)];
}

// The type for indices up to `reach`. Dividing is much cheaper in 32 bits. The rest of an int is for the
// spare threads of the last block.
inline const char* IndexType(int64_t reach) { return reach < INT32_MAX - (1 << 16) ? "int" : "long long"; }

// Its parameters are `buffers`, and then an int that a bad index sets.
KernelSource MapSource(Map map, const Net& net, std::vector<int>& buffers);

// The parameters of these two are the image, the filter, the bias, the residual and the result.
KernelSource PoolSource(const Pool& pool, Type type);
KernelSource DepthwiseSource(const Convolution& convolution, Type type);

KernelSource PatchesSource(const Convolution& convolution, Type type, int64_t row_length);

struct WinogradSources {
  WinogradSources(const Convolution& convolution, int tile);

  int64_t points;
  int64_t tiles;
  KernelSource filter;
  KernelSource spread;
  KernelSource collect;
};

}  // namespace runnel::cuda
