#include "kernels/dnn/window_sweeps.h"

#include <limits>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/dnn/channels.h"
#include "kernels/dnn/panel.h"
#include "kernels/dnn/window_links.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/window_sweeps.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

using Progression = WindowLinks::Progression;

// One vector of an array of [pixels or taps, channels], of which only the first `count` lanes may be touched.
struct Lanes {
  HWY_INLINE Floats Load(const float* array, int64_t row) const {
    return LoadUpTo(array + row * channels + first, count);
  }
  HWY_INLINE void Store(Floats value, float* array, int64_t row) const {
    StoreUpTo(value, array + row * channels + first, count);
  }

  int64_t channels;
  int64_t first;
  int64_t count;
};

// A gather has a State for each vector of channels. It Starts one, Adds each link to it and Finishes it.

struct Maximum {
  using State = Floats;
  static HWY_INLINE State Start() { return Splat(std::numeric_limits<float>::lowest()); }
  HWY_INLINE void Add(State& best, int64_t /*tap*/, int64_t from, Lanes lanes) const {
    const Floats value = lanes.Load(input, from);
    best = hn::IfThenElse(hn::Lt(best, value), value, best);
  }
  HWY_INLINE void Finish(State best, int64_t /*links*/, int64_t pixel, Lanes lanes) const {
    lanes.Store(best, output, pixel);
  }

  const float* input;
  float* output;
};

// The tap of the first maximum, as a float.
struct TapOfMaximum {
  struct State {
    // GCC would not compile an implicit constructor for NEON.
    HWY_INLINE State() : best(Splat(0)), tap(Splat(-1)) {}
    Floats best;
    Floats tap;
  };
  static HWY_INLINE State Start() { return {}; }
  HWY_INLINE void Add(State& state, int64_t tap, int64_t from, Lanes lanes) const {
    const Floats value = lanes.Load(input, from);
    const auto leads = hn::Or(hn::Lt(state.tap, Splat(0)), hn::Lt(state.best, value));
    state.best = hn::IfThenElse(leads, value, state.best);
    state.tap = hn::IfThenElse(leads, Splat(static_cast<float>(tap)), state.tap);
  }
  HWY_INLINE void Finish(const State& state, int64_t /*links*/, int64_t pixel, Lanes lanes) const {
    lanes.Store(state.tap, taps, pixel);
  }

  const float* input;
  float* taps;
};

struct Average {
  using State = Floats;
  static HWY_INLINE State Start() { return Splat(0); }
  HWY_INLINE void Add(State& sum, int64_t /*tap*/, int64_t from, Lanes lanes) const {
    sum += lanes.Load(input, from);
  }
  HWY_INLINE void Finish(State sum, int64_t links, int64_t pixel, Lanes lanes) const {
    lanes.Store(sum / Splat(static_cast<float>(std::max<int64_t>(links, 1))), output, pixel);
  }

  const float* input;
  float* output;
};

// A second sum takes over the first now and then, so that a large window loses few digits.
struct LongAverage {
  static constexpr int64_t kBlockTerms = 256;
  struct State {
    HWY_INLINE State() : sum(Splat(0)), earlier(Splat(0)) {}
    Floats sum;
    Floats earlier;
    int64_t terms = 0;
  };
  static HWY_INLINE State Start() { return {}; }
  HWY_INLINE void Add(State& state, int64_t tap, int64_t from, Lanes lanes) const {
    average.Add(state.sum, tap, from, lanes);
    if (HWY_LIKELY(++state.terms % kBlockTerms != 0)) return;
    state.earlier += state.sum;
    state.sum = Splat(0);
  }
  HWY_INLINE void Finish(const State& state, int64_t links, int64_t pixel, Lanes lanes) const {
    average.Finish(state.earlier + state.sum, links, pixel, lanes);
  }

  Average average;
};

// A convolution whose groups have kWidth inputs and as many outputs, several groups to a vector.
template <int kWidth>
struct NarrowGroups {
  using State = Floats;
  static HWY_INLINE State Start() { return Splat(0); }
  HWY_INLINE void Add(State& sum, int64_t tap, int64_t from, Lanes lanes) const {
    const hn::RebindToSigned<FloatTag> words;
    const Floats values = lanes.Load(input, from);
    ForEach<kWidth, 1>([&](int member, int) RUNNEL_INLINE_LAMBDA {
      const auto sources =
          hn::Or(hn::And(hn::Iota(words, 0), hn::Set(words, -kWidth)), hn::Set(words, member));
      sum = hn::MulAdd(hn::TableLookupLanes(values, hn::IndicesFromVec(FloatTag(), sources)),
                       lanes.Load(filter, tap * kWidth + member), sum);
    });
  }
  HWY_INLINE void Finish(State sum, int64_t /*links*/, int64_t pixel, Lanes lanes) const {
    Floats tile[1][1] = {{sum}};
    StoreTile(tile, epilogue.From(lanes.first), output, pixel * lanes.channels + lanes.first, 0, lanes.count);
  }

  const float* input;
  const float* filter;
  Epilogue epilogue;
  float* output;
};

// Whether neighbouring pixels load the same weights.
template <class Gather>
constexpr bool kReusesLoads = requires(Gather gather) {
  gather.filter;
};

struct Sum {
  using State = Floats;
  static HWY_INLINE State Start() { return Splat(0); }
  HWY_INLINE void Finish(State sum, int64_t /*links*/, int64_t pixel, Lanes lanes) const {
    StoreUpTo(sum, output + pixel * pixel_stride + lanes.first, lanes.count);
  }

  float* output;
  int64_t pixel_stride;
};

struct SumOfWinners : Sum {
  HWY_INLINE void Add(State& sum, int64_t tap, int64_t from, Lanes lanes) const {
    sum += hn::IfThenElseZero(hn::Eq(lanes.Load(taps, from), Splat(static_cast<float>(tap))),
                              lanes.Load(gradient, from));
  }

  const float* gradient;
  const float* taps;
};

struct SumOfShares : Sum {
  HWY_INLINE void Add(State& sum, int64_t /*tap*/, int64_t from, Lanes lanes) const {
    sum = hn::MulAdd(lanes.Load(gradient, from), Splat(shares[from]), sum);
  }

  const float* gradient;
  const float* shares;
};

struct SumOfWeighted : Sum {
  HWY_INLINE void Add(State& sum, int64_t tap, int64_t from, Lanes lanes) const {
    sum = hn::MulAdd(lanes.Load(gradient, from), lanes.Load(filter, tap), sum);
  }

  const float* gradient;
  const float* filter;
};

struct SumOfPatches : Sum {
  HWY_INLINE void Add(State& sum, int64_t tap, int64_t from, Lanes lanes) const {
    sum += lanes.Load(patches, from * taps + tap);
  }

  const float* patches;
  int64_t taps;
};

// The links that the pixels of one row have in common, along the two outer axes.
struct RowLinks {
  const WindowLinks& links;
  Progression z;
  Progression y;
  int64_t image_start;
};

// For kPixels pixels, a period apart, that have the same taps.
template <int kPixels, int kVectors, class Gather>
HWY_INLINE void GatherTile(const Gather& gather, const RowLinks& row, const Progression& x, int64_t pixel,
                           Lanes lanes) {
  const auto& axes = row.links.axes;
  const int64_t period_step = axes[2].period_step;
  const auto lanes_of = [&](int v) RUNNEL_INLINE_LAMBDA {
    return Lanes{lanes.channels, lanes.first + v * kLanes, lanes.count};
  };
  typename Gather::State states[kPixels][kVectors];
  ForEach<kPixels, kVectors>([&](int p, int v) RUNNEL_INLINE_LAMBDA { states[p][v] = Gather::Start(); });
  for (int64_t i = 0; i < row.z.count; ++i) {
    int64_t row_tap = row.z.first_tap + i * axes[0].tap_step + row.y.first_tap + x.first_tap;
    int64_t row_from =
        row.image_start + row.z.first_pixel + i * axes[0].pixel_step + row.y.first_pixel + x.first_pixel;
    for (int64_t j = 0; j < row.y.count; ++j, row_tap += axes[1].tap_step, row_from += axes[1].pixel_step) {
      for (int64_t k = 0, tap = row_tap, from = row_from; k < x.count;
           ++k, tap += axes[2].tap_step, from += axes[2].pixel_step) {
        ForEach<kPixels, kVectors>([&](int p, int v) RUNNEL_INLINE_LAMBDA {
          gather.Add(states[p][v], tap, from + p * period_step, lanes_of(v));
        });
      }
    }
  }
  const int64_t links = row.z.count * row.y.count * x.count;
  ForEach<kPixels, kVectors>([&](int p, int v) RUNNEL_INLINE_LAMBDA {
    gather.Finish(states[p][v], links, pixel + p * axes[2].period, lanes_of(v));
  });
}

template <int kPixels, class Gather>
HWY_INLINE void GatherChannels(const Gather& gather, const RowLinks& row, const Progression& x, int64_t pixel,
                               int64_t channels) {
  int64_t first = 0;
  if constexpr (kPixels == 1) {
    for (; first + 4 * kLanes <= channels; first += 4 * kLanes)
      GatherTile<1, 4>(gather, row, x, pixel, {channels, first, kLanes});
  }
  for (; first + 2 * kLanes <= channels; first += 2 * kLanes)
    GatherTile<kPixels, 2>(gather, row, x, pixel, {channels, first, kLanes});
  for (; first < channels; first += kLanes)
    GatherTile<kPixels, 1>(gather, row, x, pixel, {channels, first, channels - first});
}

template <class Gather>
HWY_NOINLINE void GatherPixels(Gather gather, const WindowLinks& links, int64_t channels, int64_t begin,
                               int64_t end) {
  constexpr int kTilePixels = 4;
  const auto& [d, h, w] = links.axes;
  const int64_t width = std::ssize(w.by_position);
  const int64_t height = std::ssize(h.by_position);
  for (int64_t row = begin / width; row * width < end; ++row) {
    const RowLinks row_links{links, d.by_position[row / height % std::ssize(d.by_position)],
                             h.by_position[row % height], row * width / links.pixels * links.linked_pixels};
    const int64_t first_x = std::max<int64_t>(begin - row * width, 0);
    const int64_t end_x = std::min(width, end - row * width);
    // A sweep with little arithmetic waits for memory, which is quickest in order.
    if (channels >= 4 * kLanes && !kReusesLoads<Gather>) {
      for (int64_t x = first_x; x < end_x; ++x)
        GatherChannels<1>(gather, row_links, w.by_position[x], row * width + x, channels);
      continue;
    }
    for (int64_t phase = first_x; phase < std::min(end_x, first_x + w.period); ++phase) {
      for (int64_t x = phase; x < end_x; x += w.period) {
        const Progression along = w.by_position[x];
        const int64_t last = x + (kTilePixels - 1) * w.period;
        if (last < end_x && w.by_position[last].count == along.count &&
            w.by_position[last].first_tap == along.first_tap && along.count > 0) {
          GatherChannels<kTilePixels>(gather, row_links, along, row * width + x, channels);
          x = last;
        } else {
          GatherChannels<1>(gather, row_links, along, row * width + x, channels);
        }
      }
    }
  }
}

template <class Gather>
void Sweep(const Gather& gather, const WindowLinks& links, int64_t channels) {
  const double pixel_ns = (1 + links.links) * (1 + static_cast<double>(channels) / 32);
  ParallelFor(links.batch * links.pixels, pixel_ns,
              [&](int64_t begin, int64_t end) { GatherPixels(gather, links, channels, begin, end); });
}

// sums += the sum of input * gradient over `pixels` pixels, which are `step` apart in the input.
template <int kVectors>
HWY_INLINE void AddProducts(const float* input, int64_t step, const float* gradient, int64_t pixels,
                            Lanes lanes, float* sums) {
  constexpr int kChains = 4 / kVectors;
  const auto lanes_of = [&](int v) RUNNEL_INLINE_LAMBDA {
    return Lanes{lanes.channels, lanes.first + v * kLanes, lanes.count};
  };
  Floats chains[kChains][kVectors];
  ForEach<kChains, kVectors>([&](int c, int v) RUNNEL_INLINE_LAMBDA { chains[c][v] = Splat(0); });
  const auto add = [&](int64_t pixel, int c, int v) RUNNEL_INLINE_LAMBDA {
    chains[c][v] =
        hn::MulAdd(lanes_of(v).Load(input, pixel * step), lanes_of(v).Load(gradient, pixel), chains[c][v]);
  };
  int64_t pixel = 0;
  for (; pixel + kChains <= pixels; pixel += kChains)
    ForEach<kChains, kVectors>([&](int c, int v) RUNNEL_INLINE_LAMBDA { add(pixel + c, c, v); });
  for (; pixel < pixels; ++pixel)
    ForEach<1, kVectors>([&](int, int v) RUNNEL_INLINE_LAMBDA { add(pixel, 0, v); });
  ForEach<1, kVectors>([&](int, int v) RUNNEL_INLINE_LAMBDA {
    Floats sum = lanes_of(v).Load(sums, 0);
    ForEach<kChains, 1>([&](int c, int) RUNNEL_INLINE_LAMBDA { sum += chains[c][v]; });
    lanes_of(v).Store(sum, sums, 0);
  });
}

}  // namespace

void Pool(PoolKind kind, const Window& window, int64_t channels, const float* input, float* output) {
  const WindowLinks links = WindowLinks::OfOutputs(window);
  if (kind == PoolKind::kMax) return Sweep(Maximum{input, output}, links, channels);
  if (links.links <= LongAverage::kBlockTerms) return Sweep(Average{input, output}, links, channels);
  Sweep(LongAverage{{input, output}}, links, channels);
}

void SweepGroups(const ConvShape& shape, const float* input, const float* filter, const Epilogue& epilogue,
                 float* output) {
  WindowLinks links = WindowLinks::OfOutputs(shape.window);
  links.links *= static_cast<double>(shape.GroupInputs());
  if (shape.GroupInputs() == 4)
    return Sweep(NarrowGroups<4>{input, filter, epilogue, output}, links, shape.input_channels);
  Sweep(NarrowGroups<2>{input, filter, epilogue, output}, links, shape.input_channels);
}

void SweepWinners(const Window& window, int64_t channels, const float* input, const float* gradient,
                  float* result) {
  const Scratch<float> taps(window.batch * window.OutputPixels() * channels);
  Sweep(TapOfMaximum{input, taps.data()}, WindowLinks::OfOutputs(window), channels);
  Sweep(SumOfWinners{{result, channels}, gradient, taps.data()}, WindowLinks::OfInputs(window), channels);
}

void SweepShares(const Window& window, int64_t channels, const float* gradient, float* result) {
  const WindowLinks links = WindowLinks::OfOutputs(window);
  const Scratch<float> shares(window.batch * links.pixels);
  float* share = shares.data();
  for (const Progression& z : links.axes[0].by_position) {
    for (const Progression& y : links.axes[1].by_position) {
      for (const Progression& x : links.axes[2].by_position)
        *share++ = 1 / static_cast<float>(z.count * y.count * x.count);
    }
  }
  for (int64_t image = 1; image < window.batch; ++image)
    share = std::copy_n(shares.data(), links.pixels, share);
  Sweep(SumOfShares{{result, channels}, gradient, shares.data()}, WindowLinks::OfInputs(window), channels);
}

void SpreadByFilter(const Window& window, int64_t channels, const float* gradient, const float* filter,
                    float* result) {
  Sweep(SumOfWeighted{{result, channels}, gradient, filter}, WindowLinks::OfInputs(window), channels);
}

void Fold(const Window& window, int64_t channels, const float* patches, float* image, int64_t pixel_stride) {
  Sweep(SumOfPatches{{image, pixel_stride}, patches, window.Taps()}, WindowLinks::OfInputs(window), channels);
}

// Adds to `sums` of [taps, channels] what the output pixels [begin, end) of a flat window give.
void AddFilterGradient(const Window& window, int64_t channels, const float* input, const float* gradient,
                       int64_t begin, int64_t end, float* sums) {
  const WindowAxis& h = window.axes[1];
  const WindowAxis& w = window.axes[2];
  for (int64_t row = begin / w.output; row * w.output < end; ++row) {
    const int64_t y = row % h.output;
    for (int64_t column = 0; column < w.size; ++column) {
      // The positions at which this column of taps lies inside the input.
      const int64_t shift = column * w.dilation - w.padding;
      const int64_t first = std::max({int64_t{0}, begin - row * w.output, (w.stride - 1 - shift) / w.stride});
      const int64_t last =
          std::min({w.output, end - row * w.output, (w.input + w.stride - 1 - shift) / w.stride});
      for (int64_t tap = h.FirstTap(y); first < last && tap < h.EndTap(y); ++tap) {
        const int64_t input_row = row / h.output * h.input + h.Start(y) + tap * h.dilation;
        const float* x = input + (input_row * w.input + first * w.stride + shift) * channels;
        const float* dy = gradient + (row * w.output + first) * channels;
        float* const to = sums + (tap * w.size + column) * channels;
        int64_t at = 0;
        for (; at + 4 * kLanes <= channels; at += 4 * kLanes)
          AddProducts<4>(x, w.stride, dy, last - first, {channels, at, kLanes}, to);
        for (; at < channels; at += kLanes)
          AddProducts<1>(x, w.stride, dy, last - first, {channels, at, channels - at}, to);
      }
    }
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(Pool);
HWY_EXPORT(SweepGroups);
HWY_EXPORT(SweepWinners);
HWY_EXPORT(SweepShares);
HWY_EXPORT(SpreadByFilter);
HWY_EXPORT(Fold);
HWY_EXPORT(AddFilterGradient);

void PoolFloats(PoolKind kind, const Window& window, int64_t channels, const float* input, float* output) {
  HWY_DYNAMIC_DISPATCH(Pool)(kind, window, channels, input, output);
}

bool HasNarrowGroups(const ConvShape& shape) {
  const int64_t width = shape.GroupInputs();
  return shape.groups > 1 && width == shape.GroupOutputs() && (width == 2 || width == 4) &&
         width < NativePanelFormat().lanes;
}

void ConvolveNarrowGroups(const ConvShape& shape, const float* input, const float* filter,
                          const Epilogue& epilogue, float* output) {
  HWY_DYNAMIC_DISPATCH(SweepGroups)(shape, input, filter, epilogue, output);
}

void SpreadToMaxima(const Window& window, int64_t channels, const float* input, const float* output_gradient,
                    float* input_gradient) {
  HWY_DYNAMIC_DISPATCH(SweepWinners)(window, channels, input, output_gradient, input_gradient);
}

void SpreadEvenly(const Window& window, int64_t channels, const float* output_gradient,
                  float* input_gradient) {
  HWY_DYNAMIC_DISPATCH(SweepShares)(window, channels, output_gradient, input_gradient);
}

void DepthwiseInputGradient(const Window& window, int64_t channels, const float* output_gradient,
                            const float* filter, float* input_gradient) {
  HWY_DYNAMIC_DISPATCH(SpreadByFilter)(window, channels, output_gradient, filter, input_gradient);
}

void DepthwiseFilterGradient(const Window& window, int64_t channels, const float* input,
                             const float* output_gradient, float* filter_gradient) {
  // Each block of pixels has sums of its own, which together take less room than the output does.
  const int64_t block_pixels = std::max<int64_t>(256, 4 * window.Taps());
  const int64_t pixels = window.batch * window.OutputPixels();
  const int64_t blocks = (pixels + block_pixels - 1) / block_pixels;
  const int64_t floats = window.Taps() * channels;
  const Scratch<float> sums(blocks * floats);
  ParallelFor(blocks, static_cast<double>(block_pixels) * static_cast<double>(floats) / 24,
              [&](int64_t begin, int64_t end) {
                for (int64_t block = begin; block < end; ++block) {
                  std::fill_n(&sums[block * floats], floats, 0.0F);
                  HWY_DYNAMIC_DISPATCH(AddFilterGradient)
                  (window, channels, input, output_gradient, block * block_pixels,
                   std::min(pixels, (block + 1) * block_pixels), &sums[block * floats]);
                }
              });
  SumChannels({.x = sums.data()}, blocks, floats, filter_gradient);
}

void FoldPatches(const Window& window, int64_t channels, const float* patches, float* image,
                 int64_t pixel_stride) {
  HWY_DYNAMIC_DISPATCH(Fold)(window, channels, patches, image, pixel_stride);
}

}  // namespace runnel
#endif
