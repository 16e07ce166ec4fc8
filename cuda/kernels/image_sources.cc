#include <algorithm>
#include <numeric>

#include "cuda/kernels/source.h"

namespace runnel::cuda {
namespace {

constexpr int64_t kPackBytes = 16;

std::string Constants(std::initializer_list<std::pair<const char*, int64_t>> values) {
  std::string text;
  for (const auto& [name, value] : values) text += Text("constexpr Index ", name, " = ", value, ";\n");
  return text;
}

// `reach` is the size of any other array that the kernel indexes.
std::string Geometry(Type type, const View& image, const View& out, const Window& window,
                     const Epilogue& epilogue, int64_t reach = 0) {
  for (const int axis : {0, 1})
    reach = std::max(reach, image.sizes[1 + axis] + window.padding_before[axis] + window.padding_after[axis]);
  return Text("using T = ", NameOf(type),
              ";\nusing Index = ", IndexType(std::max({image.elements(), out.elements(), reach})), ";\n") +
         Constants({{"kBatch", image.sizes[0]},
                    {"kHeight", image.sizes[1]},
                    {"kWidth", image.sizes[2]},
                    {"kChannels", image.sizes[3]},
                    {"kOutHeight", out.sizes[1]},
                    {"kOutWidth", out.sizes[2]},
                    {"kOutChannels", out.sizes[3]},
                    {"kWindowHeight", window.size[0]},
                    {"kWindowWidth", window.size[1]},
                    {"kStrideY", window.stride[0]},
                    {"kStrideX", window.stride[1]},
                    {"kDilationY", window.dilation[0]},
                    {"kDilationX", window.dilation[1]},
                    {"kPaddingTop", window.padding_before[0]},
                    {"kPaddingLeft", window.padding_before[1]},
                    {"kHasBias", epilogue.bias.has_value()},
                    {"kHasResidual", epilogue.residual.has_value()},
                    {"kActivation", static_cast<int>(epilogue.activation)}});
}

KernelSource WindowSource(Type type, const Pool& pool, const Epilogue& epilogue, int64_t filter_elements) {
  const int64_t channels = pool.image.sizes[3];
  const int64_t vector = pool.out.sizes[3] == channels ? std::gcd(channels, kPackBytes / SizeOf(type)) : 1;
  return {Text(Geometry(type, pool.image, pool.out, pool.window, epilogue, filter_elements),
               Constants({{"kVector", vector},
                          {"kIsDepthwise", filter_elements > 0},
                          {"kAverages", pool.averages},
                          {"kCountsPadding", pool.counts_padding}}),
               kWindowText),
          pool.out.elements() / vector};
}

}  // namespace

KernelSource PoolSource(const Pool& pool, Type type) { return WindowSource(type, pool, {}, 0); }

KernelSource DepthwiseSource(const Convolution& convolution, Type type) {
  return WindowSource(type, {convolution.image, convolution.out, convolution.window}, convolution.epilogue,
                      convolution.filter.elements());
}

KernelSource PatchesSource(const Convolution& convolution, Type type, int64_t row_length) {
  const int64_t vector = kPackBytes / SizeOf(type);
  const int64_t elements = convolution.out.elements() / convolution.out.sizes[3] * row_length;
  return {Text(Geometry(type, convolution.image, convolution.out, convolution.window, {}, elements),
               Constants({{"kVector", vector}, {"kRowLength", row_length}}), kPatchesText),
          elements / vector};
}

WinogradSources::WinogradSources(const Convolution& convolution, int tile)
    : points((tile + 2) * (tile + 2)),
      tiles(convolution.out.sizes[0] * ((convolution.out.sizes[1] + tile - 1) / tile) *
            ((convolution.out.sizes[2] + tile - 1) / tile)) {
  const int64_t inputs = convolution.image.sizes[3];
  const int64_t outputs = convolution.out.sizes[3];
  const int64_t reach = points * std::max({tiles * inputs, tiles * outputs, inputs * outputs});
  const std::string text = Text(Geometry(Type::kFloat, convolution.image, convolution.out, convolution.window,
                                         convolution.epilogue, reach),
                                Constants({{"kTile", tile}}), kWinogradText);
  filter = {.text = text, .threads = inputs * outputs, .entry = "filter"};
  spread = {.text = text, .threads = tiles * inputs, .entry = "spread"};
  collect = {.text = text, .threads = tiles * outputs, .entry = "collect"};
}

}  // namespace runnel::cuda
