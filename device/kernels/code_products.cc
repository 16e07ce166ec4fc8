// The inputs are the image, the filter and their ranges. A matmul is a convolution with a window of one
// pixel.
#include "device/kernels/code_vectors.h"
#include "device/kernels/ranges.h"
#include "device/kernels/window.h"

namespace runnel::device {
namespace {

struct Zeros {
  bool AreCodes() const { return input <= UINT8_MAX && weight <= UINT8_MAX; }

  uint32_t input;
  uint32_t weight;
};

// Also writes the range of the sums.
Zeros BeginProduct(const Call& c) {
  const CodeRange input = CodeRange::Of(c, 2);
  const CodeRange weight = CodeRange::Of(c, 4);
  const float reach = input.step * weight.step * 0x1p31F;
  WriteRange(c, -reach, reach);
  return {static_cast<uint32_t>(ToSum(input.zero)), static_cast<uint32_t>(ToSum(weight.zero))};
}

// Collects the pixels under the window at several places, and multiplies them by packed weights.
class PatchBatch {
 public:
  PatchBatch(Call& c, Zeros zeros)
      : c_(c),
        zeros_(zeros),
        taps_(c.instruction.window.size[0] * c.instruction.window.size[1]),
        rows_(taps_ * c.in(0).dims[3]),
        pitch_(PatchBytes(rows_)),
        patches_(c.Write<uint8_t>(3)),
        y_(c.Write<uint32_t>()) {
    __builtin_memset(patches_, 0, kPatchesAtOnce * pitch_);
  }

  void Add(int32_t image, int32_t row, int32_t column) {
    const uint32_t depth = c_.in(0).dims[3];
    uint8_t* patch = patches_ + count_ * pitch_;
    uint32_t next_tap = 0;
    const auto pad_until = [&](uint32_t tap) {
      if (tap == next_tap) return;
      if (zeros_.input > UINT8_MAX) c_.fault = Fault::kBadRange;
      __builtin_memset(patch + next_tap * depth, static_cast<uint8_t>(zeros_.input),
                       (tap - next_tap) * depth);
    };
    ForEachTap(c_.instruction.window, c_.in(0), image, row, column, [&](uint32_t tap, int32_t pixel) {
      pad_until(tap);
      __builtin_memcpy(patch + tap * depth, c_.Read<uint8_t>(0) + pixel * depth, depth);
      next_tap = tap + 1;
    });
    pad_until(taps_);
    patch_terms_[count_] = zeros_.weight * (rows_ * zeros_.input - SumCodes(patch, pitch_));
    if (++count_ == kPatchesAtOnce) Flush();
  }

  // sum((x - a)(w - b)) = sum(xw) - a sum(w) + b (na - sum(x))
  void Flush() {
    const uint32_t outputs = c_.out().dims[3];
    const uint8_t* block = c_.Read<uint8_t>(1);
    for (uint32_t first = 0; first < outputs && count_ > 0;
         first += kBlockColumns, block += BlockBytes(rows_)) {
      Lanes products[kPatchesAtOnce];
      MultiplyBlock(patches_, pitch_, block + kAlignment, RoundUp(rows_, kGroupRows) / kGroupRows, products);
      const auto* column_sums = reinterpret_cast<const uint32_t*>(block);
      const uint32_t columns = outputs - first < kBlockColumns ? outputs - first : kBlockColumns;
      for (uint32_t patch = 0; patch < count_; ++patch) {
        for (uint32_t i = 0; i < columns; ++i)
          y_[patch * outputs + first + i] =
              products[patch].of[i] - zeros_.input * column_sums[i] + patch_terms_[patch];
      }
    }
    y_ += count_ * outputs;
    count_ = 0;
  }

 private:
  Call& c_;
  const Zeros zeros_;
  const uint32_t taps_;
  const uint32_t rows_;
  const uint32_t pitch_;
  uint8_t* const patches_;
  uint32_t* y_;
  uint32_t count_ = 0;
  uint32_t patch_terms_[kPatchesAtOnce] = {};
};

}  // namespace

// The filter is laid out as for Convolve.
void ConvolveCodes(Call& c) {
  const Zeros zeros = BeginProduct(c);
  const int32_t depth = c.in(0).dims[3];
  const int32_t outputs = c.out().dims[3];
  const int32_t group_depth = c.in(1).dims[2];
  const int32_t group_outputs = depth == group_depth ? outputs : outputs / (depth / group_depth);
  uint32_t* y = c.Write<uint32_t>();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    for (int32_t output = 0; output < outputs; ++output) {
      const int32_t first_channel = output / group_outputs * group_depth;
      uint32_t sum = 0;
      ForEachTap(c.instruction.window, c.in(0), image, row, column, [&](uint32_t tap, int32_t pixel) {
        const uint8_t* x = c.Read<uint8_t>(0) + pixel * depth + first_channel;
        const uint8_t* w = c.Read<uint8_t>(1) + tap * group_depth * outputs + output;
        for (int32_t i = 0; i < group_depth; ++i)
          sum += (x[i] - zeros.input) * (w[i * outputs] - zeros.weight);
      });
      *y++ = sum;
    }
  });
}

void ConvolvePackedCodes(Call& c) {
  PatchBatch batch(c, BeginProduct(c));
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) { batch.Add(image, row, column); });
  batch.Flush();
}

// For one output to each input channel.
void ConvolveDepthwiseCodes(Call& c) {
  const Zeros zeros = BeginProduct(c);
  if (!zeros.AreCodes()) return ConvolveCodes(c);
  const uint32_t depth = c.out().dims[3];
  uint32_t* y = c.Write<uint32_t>();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    for (uint32_t first = 0; first < depth; first += kAlignment) {
      const uint32_t count = depth - first < kAlignment ? depth - first : kAlignment;
      ChannelSums sums(zeros.input, zeros.weight);
      ForEachTap(c.instruction.window, c.in(0), image, row, column, [&](uint32_t tap, int32_t pixel) {
        sums.Add(c.Read<uint8_t>(0) + pixel * depth + first, c.Read<uint8_t>(1) + tap * depth + first, count);
      });
      sums.Write(y + first, count);
    }
    y += depth;
  });
}

}  // namespace runnel::device
