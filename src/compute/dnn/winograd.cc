#include "compute/dnn/winograd.h"

#include <atomic>

#include "base/allocator.h"
#include "base/parallel.h"
#include "compute/dnn/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/dnn/winograd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/dnn/tile-inl.h"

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

// One thread's blocks of tiles. The transformed image and the products have one matrix for each point, with a
// row for each tile.
template <int kSize>
class TileBlocks {
 public:
  static constexpr int kSide = kSize + 2;
  static constexpr int kPoints = kSide * kSide;

  TileBlocks(const ConvShape& shape, int64_t most_tiles)
      : s_(shape),
        depth_(format_.Padded(shape.input_channels)),
        // The extra line keeps the matrices out of one another's cache sets.
        image_step_(most_tiles * depth_ + 16),
        product_step_(most_tiles * format_.width + 16),
        memory_(kPoints * (image_step_ + product_step_) + depth_) {
    std::fill_n(zeros_, depth_, 0.0F);
  }

  void TransformImage(const float* input, int64_t first_tile, int64_t tiles) {
    first_tile_ = first_tile;
    tiles_ = tiles;
    const int64_t channels = s_.input_channels;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const Corner corner = CornerOf(tile);
      const float* pixels[kSide][kSide];
      for (int row = 0; row < kSide; ++row) {
        for (int column = 0; column < kSide; ++column) {
          const int64_t y = h_.Start(corner.y) + row;
          const int64_t x = w_.Start(corner.x) + column;
          const bool is_inside = y >= 0 && y < h_.input && x >= 0 && x < w_.input;
          pixels[row][column] =
              is_inside ? input + ((corner.image * h_.input + y) * w_.input + x) * channels : zeros_;
        }
      }
      for (int64_t channel = 0; channel < channels; channel += kLanes) {
        float* const to = image_ + tile * depth_ + channel;
        TransformSquare<kSide, kSide, Transforms<kSize>::Input>(
            [&](int row, int column)
                RUNNEL_INLINE_LAMBDA { return LoadUpTo(pixels[row][column] + channel, channels - channel); },
            [&](int row, const Floats* values) RUNNEL_INLINE_LAMBDA {
              ForEach<kSide, 1>([&](int column, int) RUNNEL_INLINE_LAMBDA {
                hn::StoreU(values[column], FloatTag(), to + (row * kSide + column) * image_step_);
              });
            });
      }
    }
  }

  // The panel of output channels that starts at `first`.
  void MakePanel(const float* filter, int64_t first, const Epilogue& epilogue, float* output) {
    const int64_t columns = std::min(format_.width, s_.output_channels - first);
    const int64_t width = format_.Padded(columns);
    const int64_t panel_floats = s_.input_channels * width;
    const float* panel = filter + first * s_.input_channels * kPoints;
    for (int point = 0; point < kPoints; ++point, panel += panel_floats) {
      MultiplyPanel({.rows = tiles_,
                     .depth = s_.input_channels,
                     .columns = width,
                     .a = image_ + point * image_step_,
                     .a_row_stride = depth_,
                     .a_depth_stride = 1,
                     .b = panel,
                     .b_stride = width,
                     .c = products_ + point * product_step_,
                     .c_stride = width,
                     .upcoming = panel + panel_floats,
                     .upcoming_count = point + 1 < kPoints ? panel_floats : 0});
    }
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      const Corner corner = CornerOf(tile);
      for (int64_t lane = 0; lane < columns; lane += kLanes) {
        StoreVector(products_ + tile * width + lane, corner, first + lane, epilogue, output);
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
    const int64_t row = (first_tile_ + tile) / across;
    return {row / down, row % down * kSize, (first_tile_ + tile) % across * kSize};
  }

  HWY_INLINE void StoreVector(const float* products, Corner corner, int64_t channel, Epilogue epilogue,
                              float* output) const {
    const int64_t channels = s_.output_channels;
    const int64_t count = std::min(kLanes, channels - channel);
    if (epilogue.bias != nullptr) epilogue.bias += channel;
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
            return StoreTile(pixels, epilogue, output, at, channels, count);
          }
          for (int x = 0; x < kSize && corner.x + x < w_.output; ++x) {
            Floats pixel[1][1] = {{values[x]}};
            StoreTile(pixel, epilogue, output, at + x * channels, channels, count);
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
  int64_t first_tile_ = 0;
  int64_t tiles_ = 0;
};

}  // namespace

// Each job is one panel of one block of tiles.
template <int kSize>
void RunJobs(const ConvShape& shape, int64_t tiles, int64_t blocks, int64_t begin, int64_t end,
             const float* input, const float* filter, const Epilogue& epilogue, float* output) {
  const int64_t width = NativePanelFormat().width;
  const int64_t panels = (shape.output_channels + width - 1) / width;
  TileBlocks<kSize> work(shape, tiles / blocks + 1);
  for (int64_t job = begin; job < end; ++job) {
    if (job == begin || job % panels == 0) {
      const int64_t first = job / panels * tiles / blocks;
      work.TransformImage(input, first, (job / panels + 1) * tiles / blocks - first);
    }
    work.MakePanel(filter, job % panels * width, epilogue, output);
  }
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

auto JobRunner(int tile_size) { return tile_size == 2 ? RunJobs<2> : RunJobs<4>; }
auto FilterTransformer(int tile_size) {
  return tile_size == 2 ? TransformFilterRows<2> : TransformFilterRows<4>;
}

bool AreTame(const float* values, int64_t count) {
  constexpr float kLargest = 1e12F;
  const hn::RebindToSigned<FloatTag> words;
  // As integers, NaN and infinity are larger than any other size.
  auto largest = hn::Zero(words);
  for (int64_t i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(words, hn::Abs(LoadUpTo(values + i, count - i))));
  }
  return hn::AllTrue(words, hn::Lt(largest, hn::BitCast(words, Splat(kLargest))));
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace {

HWY_EXPORT(JobRunner);
HWY_EXPORT(FilterTransformer);
HWY_EXPORT(AreTame);

// A block's transformed image and products stay in the second-level cache.
constexpr int64_t kMostBlockTiles = 30;

int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

}  // namespace

bool Winograd::Suits(const ConvShape& shape) {
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return shape.groups == 1 && shape.window.IsFlat() && is_plain(shape.window.axes[1]) &&
         is_plain(shape.window.axes[2]);
}

bool Winograd::IsTame(const Tensor& values) {
  std::atomic<bool> is_tame = true;
  ParallelFor(values.elements(), 0.15, [&](int64_t begin, int64_t end) {
    if (!HWY_DYNAMIC_DISPATCH(AreTame)(values.data<float>() + begin, end - begin)) is_tame = false;
  });
  return is_tame;
}

int64_t Winograd::tiles() const {
  const Window& window = shape_.window;
  return window.batch * CeilDiv(window.axes[1].output, tile_size_) *
         CeilDiv(window.axes[2].output, tile_size_);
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

void Winograd::Convolve(const float* input, const Tensor& transformed, const Epilogue& epilogue,
                        float* output) const {
  const double cost_ns = shape_.MultiplyAdds() / 200;
  const ThreadLease lease(cost_ns);
  const int64_t panels = CeilDiv(shape_.output_channels, NativePanelFormat().width);
  int64_t blocks = CeilDiv(tiles(), kMostBlockTiles);
  while (blocks * panels % lease.threads() != 0 && blocks < tiles()) ++blocks;
  const auto run = HWY_DYNAMIC_DISPATCH(JobRunner)(tile_size_);
  ParallelFor(blocks * panels, cost_ns / static_cast<double>(blocks * panels),
              [&](int64_t begin, int64_t end) {
                run(shape_, tiles(), blocks, begin, end, input, transformed.data<float>(), epilogue, output);
              });
}

}  // namespace runnel
#endif
