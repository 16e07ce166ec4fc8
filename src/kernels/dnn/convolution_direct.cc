#include <cstring>

#include "base/parallel.h"
#include "kernels/dnn/convolution.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Each pass sums products of two of input, filter and output into the third, over the same triples.
template <class T>
void DirectPass(ConvPass pass, const ConvShape& s, const T* first, const T* second, T* result) {
  const int64_t inputs = s.GroupInputs();
  const int64_t outputs = s.GroupOutputs();
  const auto run_pixels = [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      s.window.ForEachTap(pixel, [&](int64_t tap, int64_t source) {
        for (int64_t channel = 0; channel < s.input_channels; ++channel) {
          const int64_t group_start = channel / inputs * outputs;
          const int64_t x = source * s.input_channels + channel;
          const int64_t w = (tap * inputs + channel % inputs) * s.output_channels + group_start;
          const int64_t y = pixel * s.output_channels + group_start;
          if (pass == ConvPass::kForward) {
            for (int64_t i = 0; i < outputs; ++i) result[y + i] += first[x] * second[w + i];
          } else if (pass == ConvPass::kInputGradient) {
            for (int64_t i = 0; i < outputs; ++i) result[x] += first[y + i] * second[w + i];
          } else {
            for (int64_t i = 0; i < outputs; ++i) result[w + i] += first[x] * second[y + i];
          }
        }
      });
    }
  };
  // Threads take pixels, or whole images, so that no two add to the same element.
  const int64_t pixels = s.window.batch * s.window.OutputPixels();
  const int64_t unit = pass == ConvPass::kForward         ? 1
                       : pass == ConvPass::kInputGradient ? s.window.OutputPixels()
                                                          : pixels;
  const int64_t units = pixels / unit;
  ParallelFor(units, s.MultiplyAdds() / static_cast<double>(units),
              [&](int64_t begin, int64_t end) { run_pixels(begin * unit, end * unit); });
}

}  // namespace

void ConvolveDirectly(ConvPass pass, const ConvShape& shape, const Tensor& first, const Tensor& second,
                      Tensor& result) {
  Dispatch<Types<float, double, int32_t>>(result.dtype(), [&]<class T>() {
    std::memset(result.mutable_raw(), 0, result.byte_size());
    DirectPass(pass, shape, first.data<T>(), second.data<T>(), result.mutable_data<T>());
  });
}

}  // namespace runnel
