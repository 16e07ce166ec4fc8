#include "kernels/dnn/winograd.h"

#include <numeric>
#include <optional>
#include <utility>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/dnn/narrow_weights.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

// The three transforms along one axis, for tiles of kSize. Each gives one value for each point at which the
// polynomials are evaluated, or takes them.
template <int kSize>
struct Transforms;

// At 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  static HWY_INLINE void Input(const Floats (&x)[4], Floats (&y)[4]) {
    y[0] = x[0] - x[2];
    y[1] = x[1] + x[2];
    y[2] = x[2] - x[1];
    y[3] = x[3] - x[1];
  }
  static HWY_INLINE void Filter(const Floats (&x)[3], Floats (&y)[4]) {
    y[0] = x[0];
    y[1] = (x[0] + x[2] + x[1]) * Splat(0.5F);
    y[2] = (x[0] + x[2] - x[1]) * Splat(0.5F);
    y[3] = x[2];
  }
  static HWY_INLINE void Output(const Floats (&x)[4], Floats (&y)[2]) {
    y[0] = x[0] + x[1] + x[2];
    y[1] = x[1] - x[2] + x[3];
  }
};

// At 0, p, -p, q, -q and infinity. These points lose fewer digits than 1 and 2 would.
template <>
struct Transforms<4> {
  static constexpr float kP = 0.625F;
  static constexpr float kQ = 1.5F;
  static constexpr float kPP = kP * kP;
  static constexpr float kQQ = kQ * kQ;

  static HWY_INLINE void Input(const Floats (&x)[6], Floats (&y)[6]) {
    const auto pair = [&](float point, float other_square, Floats* to) RUNNEL_INLINE_LAMBDA {
      const Floats even = hn::NegMulAdd(Splat(other_square), x[2], x[4]);
      const Floats odd = hn::NegMulAdd(Splat(other_square), x[1], x[3]);
      to[0] = hn::MulAdd(Splat(point), odd, even);
      to[1] = hn::NegMulAdd(Splat(point), odd, even);
    };
    y[0] = hn::MulAdd(Splat(kPP * kQQ), x[0], hn::NegMulAdd(Splat(kPP + kQQ), x[2], x[4]));
    pair(kP, kQQ, y + 1);
    pair(kQ, kPP, y + 3);
    y[5] = hn::MulAdd(Splat(kPP * kQQ), x[1], hn::NegMulAdd(Splat(kPP + kQQ), x[3], x[5]));
  }
  static HWY_INLINE void Filter(const Floats (&x)[3], Floats (&y)[6]) {
    const auto pair = [&](float point, float other_square, Floats* to) RUNNEL_INLINE_LAMBDA {
      const Floats even = hn::MulAdd(Splat(point * point), x[2], x[0]);
      const Floats factor = Splat(1 / (2 * point * point * (point * point - other_square)));
      to[0] = hn::MulAdd(Splat(point), x[1], even) * factor;
      to[1] = hn::NegMulAdd(Splat(point), x[1], even) * factor;
    };
    y[0] = x[0] * Splat(1 / (kPP * kQQ));
    pair(kP, kQQ, y + 1);
    pair(kQ, kPP, y + 3);
    y[5] = x[2];
  }
  static HWY_INLINE void Output(const Floats (&x)[6], Floats (&y)[4]) {
    const Floats p_even = x[1] + x[2];
    const Floats p_odd = x[1] - x[2];
    const Floats q_even = x[3] + x[4];
    const Floats q_odd = x[3] - x[4];
    y[0] = x[0] + p_even + q_even;
    y[1] = hn::MulAdd(Splat(kP), p_odd, Splat(kQ) * q_odd);
    y[2] = hn::MulAdd(Splat(kPP), p_even, Splat(kQQ) * q_even);
    y[3] = hn::MulAdd(Splat(kPP * kP), p_odd, hn::MulAdd(Splat(kQQ * kQ), q_odd, x[5]));
  }
};

// Transforms the columns of load(row, column), then the rows, and calls store(row, values) for each.
template <int kFrom, int kTo, void (*kTransform)(const Floats (&)[kFrom], Floats (&)[kTo]), class Load,
          class Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  Floats half[kTo][kFrom];
  for (int column = 0; column < kFrom; ++column) {
    Floats from[kFrom];
    Floats to[kTo];
    ForEach<kFrom, 1>([&](int row, int) RUNNEL_INLINE_LAMBDA { from[row] = load(row, column); });
    kTransform(from, to);
    ForEach<kTo, 1>([&](int row, int) RUNNEL_INLINE_LAMBDA { half[row][column] = to[row]; });
  }
  for (int row = 0; row < kTo; ++row) {
    Floats to[kTo];
    kTransform(half[row], to);
    store(row, to);
  }
}

// A block of tiles on its way through the three stages. The transformed image and the products have one
// matrix for each point, with a row for each tile. Threads may share one, if each works on other tiles or
// points.
template <int kSize, Precision kPrecision>
class TileBlock {
 public:
  static constexpr int kSide = kSize + 2;
  static constexpr int kPoints = kSide * kSide;
  using Number = typename Coder<kPrecision>::Number;
  static constexpr int64_t kPerWord = Coding{kPrecision}.per_word();

  // It has room for the products of one panel.
  TileBlock(const ConvShape& shape, int64_t most_tiles)
      : s_(shape),
        depth_(format_.Padded(shape.input_channels) / kPerWord),
        // The extra line keeps the matrices out of one another's cache sets.
        image_step_(most_tiles * depth_ + 16),
        product_step_(most_tiles * format_.width + 16),
        memory_(kPoints * (image_step_ + product_step_) + depth_) {
    std::fill_n(zeros_, depth_, 0.0F);
  }

  // The later stages work on these tiles.
  void TransformImage(const Number* input, std::span<const int64_t> tiles) {
    tiles_ = tiles;
    const int64_t channels = s_.input_channels;
    for (int64_t tile = 0; tile < std::ssize(tiles); ++tile) {
      const Corner corner = CornerOf(tile);
      const Number* pixels[kSide][kSide];
      for (int row = 0; row < kSide; ++row) {
        for (int column = 0; column < kSide; ++column) {
          const int64_t y = h_.Start(corner.y) + row;
          const int64_t x = w_.Start(corner.x) + column;
          const bool is_inside = y >= 0 && y < h_.input && x >= 0 && x < w_.input;
          pixels[row][column] = is_inside ? input + ((corner.image * h_.input + y) * w_.input + x) * channels
                                          : reinterpret_cast<const Number*>(zeros_);
        }
      }
      for (int64_t channel = 0; channel < channels; channel += kLanes) {
        const Coder<kPrecision> coder;
        float* const to = image_ + tile * depth_;
        TransformSquare<kSide, kSide, Transforms<kSize>::Input>(
            [&](int row, int column)
                RUNNEL_INLINE_LAMBDA { return coder.Load(pixels[row][column], channel, channels - channel); },
            [&](int row, const Floats* values) RUNNEL_INLINE_LAMBDA {
              ForEach<kSide, 1>([&](int column, int) RUNNEL_INLINE_LAMBDA {
                coder.Store(values[column], to + (row * kSide + column) * image_step_, channel, kLanes);
              });
            });
      }
    }
  }

  // The filter lies in the order of these calls, so each fetches what the next one reads.
  void Multiply(const Tensor& filter, int64_t panel, int64_t point) const {
    const int64_t first = panel * format_.width;
    const int64_t width = format_.Padded(std::min(format_.width, s_.output_channels - first));
    const int64_t channels = s_.input_channels / kPerWord;
    float* const products = products_ + point * product_step_;
    for (int64_t depth = 0; depth < channels; depth += kBlockDepth) {
      const int64_t floats = std::min(kBlockDepth, channels - depth) * width;
      const int64_t at = first * channels * kPoints + (point * channels + depth) * width;
      MultiplyPanel({.rows = std::ssize(tiles_),
                     .depth = floats / width,
                     .columns = width,
                     .a = image_ + point * image_step_ + depth,
                     .a_row_stride = depth_,
                     .a_depth_stride = 1,
                     .b = filter.data<float>() + at,
                     .b_stride = width,
                     .c = products,
                     .c_stride = format_.width,
                     .arithmetic = {kPrecision},
                     .earlier = depth > 0 ? products : nullptr,
                     .upcoming = filter.data<float>() + at + floats,
                     .upcoming_count = std::min(floats, filter.elements() - at - floats)});
    }
  }

  void Store(int64_t panel, int64_t begin, int64_t end, const Epilogue& epilogue, void* output) const {
    const int64_t first = panel * format_.width;
    const int64_t columns = std::min(format_.width, s_.output_channels - first);
    for (int64_t tile = begin; tile < end; ++tile) {
      const Corner corner = CornerOf(tile);
      for (int64_t lane = 0; lane < columns; lane += kLanes) {
        StoreVector(products_ + tile * format_.width + lane, corner, first + lane,
                    epilogue.From(first + lane), output);
      }
    }
  }

 private:
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner CornerOf(int64_t tile) const {
    const int64_t across = (w_.output + kSize - 1) / kSize;
    const int64_t down = (h_.output + kSize - 1) / kSize;
    const int64_t row = tiles_[tile] / across;
    return {row / down, row % down * kSize, tiles_[tile] % across * kSize};
  }

  HWY_INLINE void StoreVector(const float* products, Corner corner, int64_t channel, const Epilogue& epilogue,
                              void* output) const {
    const int64_t channels = s_.output_channels;
    const int64_t count = std::min(kLanes, channels - channel);
    TransformSquare<kSide, kSize, Transforms<kSize>::Output>(
        [&](int row, int column) RUNNEL_INLINE_LAMBDA {
          return hn::LoadU(FloatTag(), products + (row * kSide + column) * product_step_);
        },
        [&](int row, const Floats* values) RUNNEL_INLINE_LAMBDA {
          if (corner.y + row >= h_.output) return;
          const int64_t at =
              ((corner.image * h_.output + corner.y + row) * w_.output + corner.x) * channels + channel;
          if (corner.x + kSize <= w_.output) {
            Floats pixels[kSize][1];
            ForEach<kSize, 1>([&](int x, int) RUNNEL_INLINE_LAMBDA { pixels[x][0] = values[x]; });
            return StoreTile<(kPerWord > 1)>(pixels, epilogue, {at, channels}, output, {at, channels}, count);
          }
          for (int x = 0; x < kSize && corner.x + x < w_.output; ++x) {
            Floats pixel[1][1] = {{values[x]}};
            const TilePlace place = {at + x * channels, channels};
            StoreTile<(kPerWord > 1)>(pixel, epilogue, place, output, place, count);
          }
        });
  }

  const PanelFormat& format_ = NativePanelFormat();
  const ConvShape& s_;
  const WindowAxis& h_ = s_.window.axes[1];
  const WindowAxis& w_ = s_.window.axes[2];
  const int64_t depth_;
  const int64_t image_step_;
  const int64_t product_step_;
  const Scratch<float> memory_;
  float* const image_ = memory_.data();
  float* const products_ = image_ + kPoints * image_step_;
  float* const zeros_ = products_ + kPoints * product_step_;
  std::span<const int64_t> tiles_;
};

// Each job takes one panel of one block of tiles through all the stages, within one core's cache: handing a
// stage's result to another core is slow. Where jobs are too few for many cores, idle ones share their
// stages.
template <int kSize, Precision kPrecision = Precision::kFloat32>
void RunJobs(const ConvShape& shape, const void* input, const Tensor& filter, std::span<const int64_t> tiles,
             const Epilogue& epilogue, void* output) {
  using Block = TileBlock<kSize, kPrecision>;
  constexpr int kPoints = Block::kPoints;
  constexpr int64_t kMostBlockTiles = 30;
  constexpr int64_t kEnoughJobs = 64;
  const PanelFormat& format = NativePanelFormat();
  const int64_t panels = CeilDiv(shape.output_channels, format.width);
  const int64_t width = std::min(shape.output_channels, format.width);
  if (tiles.empty()) return;
  int64_t blocks = CeilDiv(std::ssize(tiles), kMostBlockTiles);
  // An odd job out would leave a core idle.
  if (blocks > 1) blocks += blocks * panels % 2;
  const int64_t most_tiles = CeilDiv(std::ssize(tiles), blocks);
  const double point_ns =
      static_cast<double>(most_tiles * shape.input_channels * width) / (80 * Block::kPerWord);
  const auto stage = [&](int64_t count, double ns_per_item, const auto& body) {
    blocks* panels < kEnoughJobs ? ParallelFor(count, ns_per_item, body) : body(0, count);
  };
  ParallelItems(blocks * panels, kPoints * point_ns, [&](Items& jobs) {
    Block block(shape, most_tiles);
    int64_t transformed = -1;
    while (const std::optional<int64_t> job = jobs.Next()) {
      const int64_t panel = *job % panels;
      const int64_t first = *job / panels * std::ssize(tiles) / blocks;
      const int64_t count = (*job / panels + 1) * std::ssize(tiles) / blocks - first;
      if (std::exchange(transformed, first) != first)
        block.TransformImage(static_cast<const typename Block::Number*>(input), tiles.subspan(first, count));
      stage(kPoints, point_ns, [&](int64_t begin, int64_t end) {
        for (int64_t point = begin; point < end; ++point) block.Multiply(filter, panel, point);
      });
      stage(count, static_cast<double>(kPoints * width) / 8,
            [&](int64_t begin, int64_t end) { block.Store(panel, begin, end, epilogue, output); });
    }
  });
}

}  // namespace

auto JobRunner(int tile_size, Precision precision) {
  if constexpr (kTargetHas<Precision::kBFloat16>) {
    if (precision == Precision::kBFloat16) return &RunJobs<2, Precision::kBFloat16>;
  }
  return tile_size == 2 ? &RunJobs<2> : &RunJobs<4>;
}

// To the layout [panel, point, input channel, output channel in the panel].
template <int kSize>
void TransformFilterRows(const ConvShape& shape, const float* filter, int64_t begin, int64_t end,
                         float* transformed) {
  constexpr int kSide = kSize + 2;
  const PanelFormat& format = NativePanelFormat();
  const int64_t inputs = shape.input_channels;
  const int64_t outputs = shape.output_channels;
  for (int64_t input = begin; input < end; ++input) {
    for (int64_t output = 0; output < outputs; output += kLanes) {
      const int64_t first = output / format.width * format.width;
      const int64_t width = format.Padded(std::min(format.width, outputs - first));
      float* const to = transformed + first * inputs * kSide * kSide + input * width + output - first;
      TransformSquare<3, kSide, Transforms<kSize>::Filter>(
          [&](int row, int column) RUNNEL_INLINE_LAMBDA {
            return LoadUpTo(filter + ((row * 3 + column) * inputs + input) * outputs + output,
                            outputs - output);
          },
          [&](int row, const Floats* values) RUNNEL_INLINE_LAMBDA {
            ForEach<kSide, 1>([&](int column, int) RUNNEL_INLINE_LAMBDA {
              hn::StoreU(values[column], FloatTag(), to + (row * kSide + column) * inputs * width);
            });
          });
    }
  }
}

auto FilterTransformer(int tile_size) {
  return tile_size == 2 ? TransformFilterRows<2> : TransformFilterRows<4>;
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace {

HWY_EXPORT(JobRunner);
HWY_EXPORT(FilterTransformer);

constexpr double kFewestMultiplyAdds = 8e6;
constexpr int64_t kFewestTiles = 12;
// A large transformed filter is worth its memory only if much work uses it.
constexpr int64_t kLargeFilterBytes = 10 << 20;
constexpr int64_t kFewestTilesOfLargeFilter = 64;
// Transforming one value takes as long as so many multiply-adds.
constexpr double kTransformCost = 12;
// A larger tile rounds worse and has a larger filter, so it must win clearly.
constexpr double kMargin = 0.85;

}  // namespace

int Winograd::TileSizeFor(const ConvShape& shape) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const auto& [d, h, w] = shape.window.axes;
  const PanelFormat& format = NativePanelFormat();
  if (shape.groups != 1 || !shape.window.IsFlat() || !is_plain(h) || !is_plain(w) ||
      shape.MultiplyAdds() < kFewestMultiplyAdds || format.lanes == 1) {
    return 0;
  }
  const int64_t outputs = format.Padded(shape.output_channels);
  const int64_t point_floats = shape.input_channels * outputs;
  const double point_cost =
      static_cast<double>(point_floats) +
      kTransformCost * static_cast<double>(format.Padded(shape.input_channels) + outputs);
  int best = 0;
  double least_cost =
      static_cast<double>(shape.window.batch * h.output * w.output * 9) * static_cast<double>(point_floats);
  for (const int size : {2, 4}) {
    const int64_t points = (size + 2) * (size + 2);
    const int64_t tiles = shape.window.batch * CeilDiv(h.output, size) * CeilDiv(w.output, size);
    const bool is_large = points * point_floats * sizeof(float) > kLargeFilterBytes;
    const double cost = static_cast<double>(tiles * points) * point_cost;
    if (tiles < (is_large ? kFewestTilesOfLargeFilter : kFewestTiles) || cost >= kMargin * least_cost)
      continue;
    best = size;
    least_cost = cost;
  }
  return best;
}

Tensor Winograd::Transform(const Tensor& filter) const {
  const int64_t side = tile_size_ + 2;
  const int64_t row_floats = side * side * NativePanelFormat().Padded(shape_.output_channels);
  Tensor transformed(DType::kFloat, {shape_.input_channels, row_floats});
  const auto transform = HWY_DYNAMIC_DISPATCH(FilterTransformer)(tile_size_);
  ParallelFor(shape_.input_channels, static_cast<double>(row_floats) / 4, [&](int64_t begin, int64_t end) {
    transform(shape_, filter.data<float>(), begin, end, transformed.mutable_data<float>());
  });
  return transformed;
}

void Winograd::Convolve(const float* input, const Tensor& transformed, std::span<const int64_t> tiles,
                        const Epilogue& epilogue, float* output) const {
  HWY_DYNAMIC_DISPATCH(JobRunner)
  (tile_size_, Precision::kFloat32)(shape_, input, transformed, tiles, epilogue, output);
}

Tensor TransformToBFloat16(const Tensor& filter) {
  const ConvShape shape = {.input_channels = filter.dim(2), .output_channels = filter.dim(3)};
  const Tensor plain = CastTo(DType::kBFloat16, Winograd(shape, 2).Transform(filter));
  const int64_t rows = 16 * shape.input_channels;
  Tensor words(DType::kFloat, {plain.elements() / 2});
  for (int64_t first = 0; first < plain.elements(); first += rows * NativePanelFormat().width) {
    const int64_t width = std::min(NativePanelFormat().width, (plain.elements() - first) / rows);
    CopyElements(PackWords(plain.View(first, {rows, width}), 1, width), 0, words, first / 2,
                 rows * width / 2);
  }
  return words;
}

void ConvolveBFloat16ByWinograd(const ConvShape& shape, const void* input, const Tensor& transformed,
                                const Epilogue& epilogue, void* output) {
  const auto& [d, h, w] = shape.window.axes;
  std::vector<int64_t> tiles(shape.window.batch * CeilDiv(h.output, 2) * CeilDiv(w.output, 2));
  std::iota(tiles.begin(), tiles.end(), 0);
  HWY_DYNAMIC_DISPATCH(JobRunner)
  (2, Precision::kBFloat16)(shape, input, transformed, tiles, epilogue, output);
}

}  // namespace runnel
#endif
