// The resizes that filter rows and columns separately, with any number of taps.

#include <absl/strings/ascii.h>

#include <limits>
#include <numbers>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/image/sampling.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Term {
  int64_t source;
  float weight;
};
// For each position along an axis of the result, the terms of its sum.
using Filter = std::vector<std::vector<Term>>;

Filter Transposed(const Filter& filter, int64_t sources) {
  Filter result(sources);
  for (int64_t i = 0; i < std::ssize(filter); ++i) {
    for (const Term& term : filter[i]) result[term.source].push_back({i, term.weight});
  }
  return result;
}

void Normalize(std::vector<Term>& terms) {
  float total = 0;
  for (const Term& term : terms) total += term.weight;
  if (std::abs(total) < 1000 * std::numeric_limits<float>::min()) terms.clear();
  for (Term& term : terms) term.weight /= total;
}

void AddScaled(const float* source, float weight, int64_t length, float* sum) {
  int64_t i = 0;
  // A loop of a fixed length that writes to an array of its own is vectorised.
  for (constexpr int64_t kRun = 4; i + kRun <= length; i += kRun) {
    float run[kRun];
    for (int64_t j = 0; j < kRun; ++j) run[j] = sum[i + j] + source[i + j] * weight;
    std::copy_n(run, kRun, sum + i);
  }
  for (; i < length; ++i) sum[i] += source[i] * weight;
}

Tensor FilterAxis(const Tensor& images, int axis, const Filter& filter) {
  Shape shape = images.shape();
  const int64_t from = shape[axis];
  const int64_t to = std::ssize(filter);
  const int64_t length = shape.Product(axis + 1, 4);
  shape.Set(axis, to);
  Tensor result = Tensor::Zeros(DType::kFloat, shape);
  const float* in = images.data<float>();
  float* out = result.mutable_data<float>();
  const double cost = static_cast<double>(length) * static_cast<double>(filter[to / 2].size() + 1);
  ParallelFor(shape.Product(0, axis + 1), cost, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      float* sum = out + line * length;
      const float* block = in + line / to * from * length;
      for (const Term& term : filter[line % to])
        AddScaled(block + term.source * length, term.weight, length, sum);
    }
  });
  return result;
}

// An op and its gradient, which applies the transposed filters.
class FilterKernel : public Kernel {
 public:
  explicit FilterKernel(const KernelSetup& setup) : is_gradient_(setup.op.ends_with("Grad")) {}

  void Run(KernelContext& c) const override {
    const Tensor x = CastTo(DType::kFloat, WithRank(c.input(0), 4, is_gradient_ ? "grads" : "the images"));
    const Shape& original = CheckImages(c.input(is_gradient_ ? 1 : 0)).shape();
    const Shape resized = is_gradient_ ? x.shape() : ImagesOfSize(x.dim(0), c.input(1), x.dim(3));
    Require(resized[0] == original[0] && resized[3] == original[3], "grads of shape ", resized,
            " must have the batch size and channels of the original images, ", original);
    const Shape& shape = is_gradient_ ? original : resized;
    if (x.elements() == 0) return void(c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape)));
    // Refuses a result that is too large before its filters are made.
    c.Allocate(0, shape).Clear();
    const auto apply = [&](const Tensor& images, int axis) {
      Filter filter(resized[axis]);
      Fill(c, axis, original[axis], filter);
      if (is_gradient_) filter = Transposed(filter, original[axis]);
      return FilterAxis(images, axis, filter);
    };
    // The order with the smaller image in between.
    const int first = shape[1] * x.dim(2) <= x.dim(1) * shape[2] ? 1 : 2;
    c.SetOutput(0, CastTo(c.output_dtype(0), apply(apply(x, first), 3 - first)));
  }

 private:
  virtual void Fill(const KernelContext& c, int axis, int64_t from, Filter& filter) const = 0;

  bool is_gradient_;
};

// Keys' cubic of 1981, at a distance x.
float Cubic(float x, float a) {
  if (x >= 2) return 0;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

class ResizeBicubic : public FilterKernel {
 public:
  explicit ResizeBicubic(const KernelSetup& setup) : FilterKernel(setup), grid_(setup.attrs) {}

 private:
  void Fill(const KernelContext& /*c*/, int /*axis*/, int64_t from, Filter& filter) const override {
    // TensorFlow reads its weights from a table with this many steps to a pixel.
    constexpr float kSteps = 1024;
    const bool centres = grid_.centre != 0;
    for (int64_t i = 0; i < std::ssize(filter); ++i) {
      const float position = grid_.Position(i, from, std::ssize(filter)) - grid_.centre;
      const float below = std::floor(position);
      const float fraction = std::rint((position - below) * kSteps) / kSteps;
      for (int offset = -1; offset <= 2; ++offset) {
        const int64_t source = static_cast<int64_t>(below) + offset;
        const int64_t inside = std::clamp<int64_t>(source, 0, from - 1);
        if (centres && source != inside) continue;
        filter[i].push_back({inside, Cubic(std::abs(fraction - offset), centres ? -0.5F : -0.75F)});
      }
      if (centres) Normalize(filter[i]);
    }
  }

  ResizeGrid grid_;
};

class ResizeArea : public FilterKernel {
 public:
  explicit ResizeArea(const KernelSetup& setup)
      : FilterKernel(setup), aligns_corners_(setup.attrs.Bool("align_corners")) {}

 private:
  void Fill(const KernelContext& /*c*/, int /*axis*/, int64_t from, Filter& filter) const override {
    const float step = StepOf(from, std::ssize(filter), aligns_corners_ && from > 1);
    for (int64_t i = 0; i < std::ssize(filter); ++i) {
      const float low = static_cast<float>(i) * step;
      const float high = static_cast<float>(i + 1) * step;
      for (auto source = static_cast<int64_t>(low); static_cast<double>(source) < high; ++source) {
        const double covered = std::min<double>(high, source + 1) - std::max<double>(low, source);
        filter[i].push_back({std::min(source, from - 1), static_cast<float>(covered / step)});
      }
    }
  }

  bool aligns_corners_;
};

struct Window {
  std::string_view name;
  float radius;
  float (*weight)(float distance, float radius);
};

float Lanczos(float x, float radius) {
  if (x > radius) return 0;
  const float angle = std::numbers::pi_v<float> * x;
  return x <= 1e-3F ? 1 : radius * std::sin(angle) * std::sin(angle / radius) / (angle * angle);
}

float Mitchell(float x, float radius) {
  if (x >= radius) return 0;
  return x >= 1 ? ((-7.0F / 18 * x + 2) * x - 10.0F / 3) * x + 16.0F / 9
                : (7.0F / 6 * x - 2) * x * x + 8.0F / 9;
}

constexpr Window kWindows[] = {
    {"lanczos1", 1, Lanczos},
    {"lanczos3", 3, Lanczos},
    {"lanczos5", 5, Lanczos},
    {"gaussian", 1.5, [](float x, float radius) { return x < radius ? std::exp(-2 * x * x) : 0; }},
    {"box", 1, [](float x, float) { return x == 0.5F ? 0.5F : static_cast<float>(x < 0.5F); }},
    {"triangle", 1, [](float x, float) { return std::max(1 - x, 0.0F); }},
    {"keyscubic", 2, [](float x, float) { return Cubic(x, -0.5F); }},
    {"mitchellcubic", 2, Mitchell},
};

const Window& FindWindow(const std::string& name) {
  std::vector<std::string_view> known;
  for (const Window& window : kWindows) {
    if (known.emplace_back(window.name) == absl::AsciiStrToLower(name)) return window;
  }
  throw InvalidArgument("Unrecognized kernel type '", name, "'; ", SuggestNames(name, known));
}

class ScaleAndTranslate : public FilterKernel {
 public:
  explicit ScaleAndTranslate(const KernelSetup& setup)
      : FilterKernel(setup),
        window_(FindWindow(setup.attrs.String("kernel_type"))),
        antialiases_(setup.attrs.Bool("antialias")) {}

 private:
  static float OfAxis(const Tensor& pair, int axis, std::string_view name) {
    Require(pair.shape() == Shape{2}, name, " must have two elements, but has shape ", pair.shape());
    Require(std::isfinite(pair.data<float>()[axis - 1]), name, " must be finite");
    return pair.data<float>()[axis - 1];
  }

  void Fill(const KernelContext& c, int axis, int64_t from, Filter& filter) const override {
    const float step = 1 / OfAxis(c.input(2), axis, "scale");
    Require(step > 0 && std::isfinite(step), "Scale must be greater than zero");
    const float shift = -step * OfAxis(c.input(3), axis, "translation");
    const float stretch = antialiases_ ? std::max(step, 1.0F) : 1;
    const float reach = window_.radius * stretch;
    const auto inside = [&](double at) { return static_cast<int64_t>(std::clamp<double>(at, 0, from - 1)); };
    for (int64_t i = 0; i < std::ssize(filter); ++i) {
      const float position = (static_cast<float>(i) + 0.5F) * step + shift;
      if (!(position >= 0 && position <= static_cast<float>(from))) continue;
      const int64_t last = inside(std::floor(position + reach - 0.5F));
      for (int64_t source = inside(std::ceil(position - reach - 0.5F)); source <= last; ++source) {
        const float distance = std::abs((static_cast<float>(source) + 0.5F - position) * (1 / stretch));
        filter[i].push_back({source, window_.weight(distance, window_.radius)});
      }
      Normalize(filter[i]);
    }
  }

  const Window& window_;
  bool antialiases_;
};

}  // namespace

void AddImageFilterOps(OpRegistry& ops) {
  ops.Add<ResizeBicubic>(
      "ResizeBicubic(images: T, size: int32) -> (resized_images: float) where T: type, "
      "align_corners: bool = false, half_pixel_centers: bool = false => {a[0] *b a[3]}");
  ops.Add<ResizeBicubic>(
      "ResizeBicubicGrad(grads: float, original_image: T) -> (output: T) where T: type, "
      "align_corners: bool = false, half_pixel_centers: bool = false => {a[0] b[1:3] a[3]}");
  ops.Add<ResizeArea>(
      "ResizeArea(images: T, size: int32) -> (resized_images: float) where T: type, "
      "align_corners: bool = false => {a[0] *b a[3]}");
  ops.Add<ScaleAndTranslate>(
      "ScaleAndTranslate(images: T, size: int32, scale: float, translation: float) "
      "-> (resized_images: float) where T: type, kernel_type: string = 'lanczos3', antialias: bool = true "
      "=> {a[0] *b a[3]}");
  ops.Add<ScaleAndTranslate>(
      "ScaleAndTranslateGrad(grads: T, original_image: T, scale: float, translation: float) -> (output: T) "
      "where T: type, kernel_type: string = 'lanczos3', antialias: bool = true => {a[0] b[1:3] a[3]}");
}

}  // namespace runnel
