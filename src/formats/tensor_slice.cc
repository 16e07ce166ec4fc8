#include "formats/tensor_slice.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "kernels/copy.h"

namespace runnel {
namespace {

int64_t ParseSize(absl::string_view word) {
  int64_t size = 0;
  Require(absl::SimpleAtoi(word, &size) && size >= 0, "'", word, "' is not a size");
  return size;
}

TensorSlice ParseWords(const std::vector<absl::string_view>& words) {
  Require(words.size() >= 2, "it needs sizes and then a slice, as in \"9 4 0,5:-\"");
  TensorSlice slice;
  for (size_t i = 0; i + 1 < words.size(); ++i) slice.full_shape.Append(ParseSize(words[i]));
  for (const absl::string_view extent : absl::StrSplit(words.back(), ':', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> range =
        absl::StrSplit(extent, absl::MaxSplits(',', 1));
    slice.extents.push_back(extent == "-"
                                ? TensorSlice::Extent()
                                : TensorSlice::Extent{ParseSize(range.first), ParseSize(range.second)});
  }
  slice.Check();
  return slice;
}

// Where `box` lies within a slice's own tensor.
Layout LayoutIn(const TensorSlice& slice, const TensorSlice& box) {
  Layout layout = DenseLayout(slice.shape().dims());
  for (size_t axis = 0; axis < box.extents.size(); ++axis)
    layout.offset += (box.extents[axis].start - slice.extents[axis].start) * layout.strides[axis];
  return layout;
}

// Keys use an encoding that sorts as its values do.

void AppendOrderedUnsigned(std::string& key, uint64_t value) {
  const int bytes = static_cast<int>(std::bit_width(value) + 7) / 8;
  key += static_cast<char>(bytes);
  for (int i = bytes - 1; i >= 0; --i) key += static_cast<char>(value >> (8 * i));
}

// Two's complement in n bytes, big-endian, with the top n bits flipped to give the length.
void AppendOrderedSigned(std::string& key, int64_t value) {
  const int bytes =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(value < 0 ? ~value : value))) / 7 + 1;
  const __int128 marked = __int128{value} ^ (((__int128{1} << bytes) - 1) << (7 * bytes));
  for (int i = bytes - 1; i >= 0; --i) key += static_cast<char>(marked >> (8 * i));
}

void AppendOrderedString(std::string& key, std::string_view text) {
  for (const char c : text) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key.append("\0\1", 2);
}

}  // namespace

void TensorSlice::Check() const {
  Require(extents.size() == full_shape.rank(), "a slice with ", extents.size(), " axes does not fit ",
          full_shape);
  for (int axis = 0; axis < full_shape.rank(); ++axis) {
    const int64_t start = extents[axis].start;
    Require(start >= 0 && length(axis) >= 0 && length(axis) <= full_shape[axis] - start, "a slice of ",
            length(axis), " from ", start, " lies outside axis ", axis, " of ", full_shape);
  }
}

int64_t TensorSlice::length(int axis) const {
  return extents[axis].length == kWhole ? full_shape[axis] : extents[axis].length;
}

Shape TensorSlice::shape() const {
  Shape shape;
  for (int axis = 0; axis < full_shape.rank(); ++axis) shape.Append(length(axis));
  return shape;
}

std::optional<TensorSlice> ParseShapeAndSlice(std::string_view text) {
  if (text.empty()) return std::nullopt;
  return InContext([&] { return ParseWords(absl::StrSplit(ToAbsl(text), ' ', absl::SkipEmpty())); },
                   "bad shape and slice '", text, "'");
}

std::optional<TensorSlice> Intersect(const TensorSlice& a, const TensorSlice& b) {
  TensorSlice shared{a.full_shape, {}};
  for (int axis = 0; axis < a.full_shape.rank(); ++axis) {
    const int64_t start = std::max(a.extents[axis].start, b.extents[axis].start);
    const int64_t end =
        std::min(a.extents[axis].start + a.length(axis), b.extents[axis].start + b.length(axis));
    if (end <= start) return std::nullopt;
    shared.extents.push_back({start, end - start});
  }
  return shared;
}

void CopyBox(const TensorSlice& box, const TensorSlice& from_slice, const Tensor& from,
             const TensorSlice& to_slice, Tensor& to) {
  CopyStrided(box.shape().dims(), from, LayoutIn(from_slice, box), to, LayoutIn(to_slice, box));
}

std::string SliceKey(std::string_view name, const TensorSlice& slice) {
  std::string key;
  AppendOrderedUnsigned(key, 0);
  AppendOrderedString(key, name);
  AppendOrderedUnsigned(key, slice.extents.size());
  for (const TensorSlice::Extent& extent : slice.extents) {
    AppendOrderedSigned(key, extent.start);
    AppendOrderedSigned(key, extent.length);
  }
  return key;
}

}  // namespace runnel
