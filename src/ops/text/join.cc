#include <algorithm>

#include "base/memory_limit.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Joins part(0) to part(count - 1). The text is charged before it is made, since parts may repeat.
template <class Part>
std::string Joined(int64_t count, std::string_view separator, const Part& part, MemoryCharge& charge) {
  size_t length = 0;
  for (int64_t i = 0; i < count; ++i) length += (i > 0 ? separator.size() : 0) + part(i).size();
  charge.AddText(length);
  std::string text;
  text.reserve(length);
  for (int64_t i = 0; i < count; ++i) text.append(i > 0 ? separator : std::string_view()).append(part(i));
  return text;
}

class StringJoin : public Kernel {
 public:
  explicit StringJoin(const KernelSetup& setup) : separator_(setup.attrs.String("separator")) {}

  void Run(KernelContext& c) const override {
    Shape shape;
    for (int i = 0; i < c.num_inputs(); ++i) {
      const Shape& own = c.input(i).shape();
      Require(own.rank() == 0 || shape.rank() == 0 || own == shape, "cannot join shapes ", shape, " and ",
              own, "; each input must be a scalar or have the same shape");
      if (own.rank() > 0) shape = own;
    }
    const std::span<std::string> joined =
        c.SetOutput(0, Tensor(DType::kString, shape)).mutable_span<std::string>();
    MemoryCharge charge;
    for (size_t j = 0; j < joined.size(); ++j) {
      const auto part = [&](int i) -> std::string_view {
        return c.input(i).data<std::string>()[c.input(i).rank() == 0 ? 0 : j];
      };
      joined[j] = Joined(c.num_inputs(), separator_, part, charge);
    }
  }

 private:
  std::string separator_;
};

// The offsets of all combinations of indices along `axes`, of which the last varies fastest.
CountedVector<int64_t> OffsetsAlong(const Shape& shape, const std::vector<int>& axes) {
  CountedVector<int64_t> offsets{0};
  for (const int axis : axes) {
    const int64_t stride = shape.Product(axis + 1, shape.rank());
    CountedVector<int64_t> longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * stride);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

class ReduceJoin : public Kernel {
 public:
  explicit ReduceJoin(const KernelSetup& setup)
      : keep_dims_(setup.attrs.Bool("keep_dims")), separator_(setup.attrs.String("separator")) {}

  void Run(KernelContext& c) const override {
    const Tensor& input = c.input(0);
    // The axis that is listed first is joined first, so it varies fastest.
    std::vector<int> reduced;
    for (const int64_t listed : c.input(1).ToInts()) {
      if (listed < -input.rank() || listed >= input.rank()) {
        throw OutOfRange("Invalid reduction dimension ", listed, " for an input of shape ", input.shape());
      }
      const int axis = NormalizeAxis(listed, input.rank());
      Require(std::count(reduced.begin(), reduced.end(), axis) == 0, "Duplicate reduction dimension ", axis);
      reduced.insert(reduced.begin(), axis);
    }
    std::vector<int> kept;
    Shape shape;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool keep = std::count(reduced.begin(), reduced.end(), axis) == 0;
      if (keep) kept.push_back(axis);
      if (keep || keep_dims_) shape.Append(keep ? input.dim(axis) : 1);
    }
    std::string* out = c.SetOutput(0, Tensor(DType::kString, shape)).mutable_data<std::string>();
    if (input.elements() == 0) return;
    const CountedVector<int64_t> parts = OffsetsAlong(input.shape(), reduced);
    MemoryCharge charge;
    for (const int64_t first : OffsetsAlong(input.shape(), kept)) {
      const auto part = [&](int64_t i) -> std::string_view {
        return input.data<std::string>()[first + parts[i]];
      };
      *out++ = Joined(std::ssize(parts), separator_, part, charge);
    }
  }

 private:
  bool keep_dims_;
  std::string separator_;
};

class StringNGrams : public Kernel {
 public:
  explicit StringNGrams(const KernelSetup& setup)
      : separator_(setup.attrs.String("separator")),
        left_pad_(setup.attrs.String("left_pad")),
        right_pad_(setup.attrs.String("right_pad")),
        widths_(setup.attrs.Ints("ngram_widths")),
        pad_width_(setup.attrs.Int("pad_width")),
        preserve_short_(setup.attrs.Bool("preserve_short_sequences")) {
    for (const int64_t width : widths_) {
      Require(width > 0 && width <= kMaxWidth, "an n-gram's width must be from 1 to ", kMaxWidth, ", not ",
              width);
    }
    Require(pad_width_ <= kMaxWidth, "pad_width must be at most ", kMaxWidth);
  }

  void Run(KernelContext& c) const override {
    const std::span<const std::string> tokens = c.input(0).span<std::string>();
    const std::vector<int64_t> splits = c.input(1).ToInts();
    Require(splits.empty() || (splits.front() == 0 && splits.back() == tokens.size() &&
                               std::is_sorted(splits.begin(), splits.end())),
            "the splits must rise from 0 to ", tokens.size(), ", the number of tokens");
    CountedVector<std::string> grams;
    MemoryCharge charge;
    std::vector<int64_t> ends(splits.size());
    // With no tokens at all, TensorFlow makes no n-grams of padding either.
    for (size_t row = 1; row < splits.size() && !tokens.empty(); ++row) {
      AddRow(tokens.subspan(splits[row - 1], splits[row] - splits[row - 1]), grams, charge);
      ends[row] = static_cast<int64_t>(grams.size());
    }
    Tensor& values = c.Allocate(0, {static_cast<int64_t>(grams.size())});
    std::move(grams.begin(), grams.end(), values.mutable_data<std::string>());
    SetIndexOutput(c, 1, c.input(1).shape(), ends);
  }

 private:
  static constexpr int64_t kMaxWidth = 1 << 12;

  void AddRow(std::span<const std::string> tokens, CountedVector<std::string>& grams,
              MemoryCharge& charge) const {
    const size_t before = grams.size();
    const auto length = static_cast<int64_t>(tokens.size());
    for (const int64_t width : widths_) {
      const int64_t padding = pad_width_ < 0 ? width - 1 : std::min(pad_width_, width - 1);
      for (int64_t first = -padding; first + width <= length + padding; ++first) {
        grams.push_back(Join(tokens, first, first + width, charge));
      }
    }
    if (preserve_short_ && grams.size() == before && length > 0) {
      Require(pad_width_ >= 0, "preserve_short_sequences needs a pad_width that is not negative");
      grams.push_back(Join(tokens, -pad_width_, length + pad_width_, charge));
    }
  }

  // Positions outside the tokens are padding.
  std::string Join(std::span<const std::string> tokens, int64_t first, int64_t last,
                   MemoryCharge& charge) const {
    const auto part = [&](int64_t i) -> std::string_view {
      return first + i < 0 ? left_pad_ : first + i < tokens.size() ? tokens[first + i] : right_pad_;
    };
    return Joined(last - first, separator_, part, charge);
  }

  std::string separator_;
  std::string left_pad_;
  std::string right_pad_;
  std::vector<int64_t> widths_;
  int64_t pad_width_;
  bool preserve_short_;
};

class SegmentJoin : public Kernel {
 public:
  explicit SegmentJoin(const KernelSetup& setup) : separator_(setup.attrs.String("separator")) {}

  void Run(KernelContext& c) const override {
    const Tensor& texts = c.input(0);
    const Tensor& given = WithRankAtLeast(c.input(1), 1, "segment_ids");
    if (given.rank() > texts.rank()) {
      throw OutOfRange("Invalid segment_id rank ", given.rank(), " for inputs of shape ", texts.shape());
    }
    Require(StartsWith(texts.shape(), given.shape()), "the shape of segment_ids, ", given.shape(),
            ", must begin that of the inputs, ", texts.shape());
    const Shape shape =
        JoinShapes({ReadScalarIndex(c.input(2), "num_segments")}, texts.shape(), given.rank());
    const Dims segments = ReadIndices(given);
    CheckIndices(segments, given.shape(), shape[0], "segment_ids");
    std::string* out = c.Allocate(0, shape).mutable_data<std::string>();
    const int64_t length = shape.Product(1, shape.rank());
    MemoryCharge charge;
    for (int64_t i = 0; i < texts.elements(); ++i) {
      const int64_t target = segments[i / length] * length + i % length;
      // As in TensorFlow, no separator follows empty strings at the start.
      const std::string_view separator = out[target].empty() ? std::string_view() : separator_;
      const std::string& text = texts.data<std::string>()[i];
      charge.Add(separator.size() + text.size());
      out[target].append(separator).append(text);
    }
  }

 private:
  std::string separator_;
};

}  // namespace

void AddJoinOps(OpRegistry& ops) {
  ops.Add<SegmentJoin>(
      "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) "
      "-> (output: string) where separator: string = '', Tindices: type, Tnumsegments: type = int32",
      shapes::UnsortedSegments);
  ops.Add<StringJoin>(
      "StringJoin(inputs: N * string) -> (output: string) where N: int, separator: string = ''",
      shapes::BroadcastAll);
  ops.Add<ReduceJoin>(
      "ReduceJoin(inputs: string, reduction_indices: int32) -> (output: string) "
      "where keep_dims: bool = false, separator: string = ''",
      shapes::Reduce);
  ops.Add<StringNGrams>(
      "StringNGrams(data: string, data_splits: Tsplits) -> (ngrams: string, ngrams_splits: Tsplits) "
      "where separator: string, ngram_widths: list(int), left_pad: string, right_pad: string, "
      "pad_width: int, preserve_short_sequences: bool, Tsplits: type = int64 => {?} {b}");
}

}  // namespace runnel
