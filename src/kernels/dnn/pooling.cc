#include "kernels/dnn/pooling.h"

#include <limits>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/dnn/window_sweeps.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Every real dtype is pooled as one of these.
using PooledTypes = Types<float, double, int64_t>;

DType PooledDType(DType dtype) {
  return Dispatch<RealTypes>(
      dtype, [&]<class T>() { return std::is_integral_v<T> ? DType::kInt64 : WidenedDType(dtype); });
}

// Calls body(pixel) for each output pixel. One thread takes all of an image when `by_image`.
void ForEachPixel(const Window& window, int64_t channels, bool by_image,
                  absl::FunctionRef<void(int64_t)> body) {
  const int64_t unit = by_image ? window.OutputPixels() : 1;
  const double unit_ns = static_cast<double>(unit * channels) * static_cast<double>(window.Taps());
  ParallelFor(window.batch * window.OutputPixels() / unit, unit_ns, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin * unit; pixel < end * unit; ++pixel) body(pixel);
  });
}

int64_t CountTaps(const Window& window, int64_t pixel) {
  int64_t count = 0;
  window.ForEachTap(pixel, [&](int64_t, int64_t) { ++count; });
  return count;
}

template <class T>
void DirectPool(PoolKind kind, const Window& window, int64_t channels, const T* input, T* output) {
  ForEachPixel(window, channels, false, [&](int64_t pixel) {
    T* y = output + pixel * channels;
    std::fill_n(y, channels, kind == PoolKind::kMax ? std::numeric_limits<T>::lowest() : T{0});
    window.ForEachTap(pixel, [&](int64_t, int64_t source) {
      const T* x = input + source * channels;
      for (int64_t i = 0; i < channels; ++i)
        y[i] = kind == PoolKind::kMax ? std::max(y[i], x[i]) : y[i] + x[i];
    });
    if (kind == PoolKind::kMax) return;
    const auto count = static_cast<T>(std::max<int64_t>(CountTaps(window, pixel), 1));
    for (int64_t i = 0; i < channels; ++i) y[i] /= count;
  });
}

bool AreFloats(const Tensor& pooled, const Window& window) {
  return pooled.dtype() == DType::kFloat && pooled.elements() != 0 && window.InputPixels() != 0;
}

}  // namespace

void PoolImages(PoolKind kind, const Window& window, const Tensor& input, Tensor& output) {
  if (output.elements() == 0) return;
  const DType dtype = input.dtype();
  const int64_t channels = input.shape().back();
  if (const DType pooled = PooledDType(dtype); pooled != dtype) {
    Tensor wide(pooled, output.shape());
    PoolImages(kind, window, CastTo(pooled, input), wide);
    output = CastTo(dtype, wide);
  } else if (AreFloats(output, window)) {
    PoolFloats(kind, window, channels, input.data<float>(), output.mutable_data<float>());
  } else {
    Dispatch<PooledTypes>(dtype, [&]<class T>() {
      DirectPool(kind, window, channels, input.data<T>(), output.mutable_data<T>());
    });
  }
}

Tensor LocateMaxima(const Window& window, const Tensor& input, const Shape& output_shape) {
  Tensor positions(DType::kInt64, output_shape);
  if (positions.elements() == 0) return positions;
  const int64_t channels = input.shape().back();
  const Tensor wide = CastTo(PooledDType(input.dtype()), input);
  Dispatch<PooledTypes>(wide.dtype(), [&]<class T>() {
    const T* x = wide.data<T>();
    ForEachPixel(window, channels, false, [&](int64_t pixel) {
      int64_t* best = positions.mutable_data<int64_t>() + pixel * channels;
      std::fill_n(best, channels, -1);
      window.ForEachTap(pixel, [&](int64_t, int64_t source) {
        for (int64_t i = 0; i < channels; ++i) {
          const int64_t here = source * channels + i;
          const int64_t leader = best[i] < 0 ? here : best[i];
          best[i] = leader + (here - leader) * (x[leader] < x[here] ? 1 : 0);  // No branch to mispredict.
        }
      });
    });
  });
  return positions;
}

Tensor GatherMaxima(const Tensor& from, const Tensor& positions) {
  const Tensor wide = CastTo(PooledDType(from.dtype()), from);
  Tensor result(wide.dtype(), positions.shape());
  Dispatch<PooledTypes>(wide.dtype(), [&]<class T>() {
    T* out = result.mutable_data<T>();
    const T* values = wide.data<T>();
    for (const int64_t position : positions.span<int64_t>()) *out++ = position < 0 ? T{0} : values[position];
  });
  return CastTo(from.dtype(), result);
}

Tensor ScatterToMaxima(const Tensor& values, const Tensor& positions, const Shape& shape) {
  const Tensor wide = CastTo(PooledDType(values.dtype()), values);
  Tensor result = Tensor::Zeros(wide.dtype(), shape);
  Dispatch<PooledTypes>(wide.dtype(), [&]<class T>() {
    T* out = result.mutable_data<T>();
    const T* value = wide.data<T>();
    for (const int64_t position : positions.span<int64_t>()) {
      if (position >= 0) out[position] += *value;
      ++value;
    }
  });
  return CastTo(values.dtype(), result);
}

Tensor MaxPoolGradient(const Window& window, const Tensor& input, const Tensor& output_gradient) {
  const auto& [d, h, w] = window.axes;
  if (AreFloats(output_gradient, window) &&
      static_cast<double>(d.size) * static_cast<double>(h.size) * static_cast<double>(w.size) <
          kMostMaxGradientTaps) {
    Tensor result(DType::kFloat, input.shape());
    SpreadToMaxima(window, input.shape().back(), input.data<float>(), output_gradient.data<float>(),
                   result.mutable_data<float>());
    return result;
  }
  return ScatterToMaxima(output_gradient, LocateMaxima(window, input, output_gradient.shape()),
                         input.shape());
}

Tensor AveragePoolGradient(const Window& window, const Shape& input_shape, const Tensor& output_gradient) {
  const Tensor wide = CastTo(PooledDType(output_gradient.dtype()), output_gradient);
  if (AreFloats(wide, window)) {
    Tensor result(DType::kFloat, input_shape);
    SpreadEvenly(window, input_shape.back(), wide.data<float>(), result.mutable_data<float>());
    return CastTo(output_gradient.dtype(), result);
  }
  Tensor result = Tensor::Zeros(wide.dtype(), input_shape);
  const int64_t channels = input_shape.back();
  if (wide.elements() == 0) return CastTo(output_gradient.dtype(), result);
  Dispatch<NativeFloatTypes>(wide.dtype(), [&]<class T>() {
    ForEachPixel(window, channels, true, [&](int64_t pixel) {
      const T* gradient = wide.data<T>() + pixel * channels;
      const T share = 1 / static_cast<T>(CountTaps(window, pixel));
      window.ForEachTap(pixel, [&](int64_t, int64_t source) {
        T* x = result.mutable_data<T>() + source * channels;
        for (int64_t i = 0; i < channels; ++i) x[i] += gradient[i] * share;
      });
    });
  });
  return CastTo(output_gradient.dtype(), result);
}

}  // namespace runnel
