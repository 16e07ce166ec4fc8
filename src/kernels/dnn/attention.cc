#include "kernels/dnn/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/tiled_product.h"

namespace runnel {
namespace {

constexpr int64_t kBlockQueries = 48;
// Few heads are cut into shorter blocks, so that many cores have one each.
constexpr int64_t kShortBlockQueries = 12;
constexpr int64_t kEnoughBlocks = 48;
// So few queries, as in generation, are not worth packing the keys and values for.
constexpr int64_t kMostDirectQueries = 4;

// A mask of kShut or less gives a weight of exactly zero, beside a key whose mask is at least kOpen, if no
// score is larger than kMostScore.
constexpr float kShut = -5000;
constexpr float kOpen = -500;
constexpr float kMostScore = 2000;

struct KeySpan {
  int64_t first;
  int64_t end;
};

// The span of a row's keys that are not shut, if one of them is open.
std::optional<KeySpan> OpenKeys(const ScoreMap& map, int64_t row, int64_t keys) {
  if (map.masking == ScoreMap::Masking::kAdded) {
    const float* const terms = static_cast<const float*>(map.mask) + row * map.mask_row_stride;
    const std::span<const float> open = TrimAtMost(kShut, std::span(terms, keys));
    if (open.empty() || !(open.back() >= kOpen)) return std::nullopt;
    return KeySpan{open.data() - terms, open.data() + open.size() - terms};
  }
  const char* const flags = static_cast<const char*>(map.mask) + row * map.mask_row_stride;
  const auto* const first = static_cast<const char*>(std::memchr(flags, 1, keys));
  if (first == nullptr || !(map.fill <= kShut)) return std::nullopt;
  return KeySpan{first - flags, static_cast<const char*>(memrchr(flags, 1, keys)) + 1 - flags};
}

// One thread's work on blocks of queries.
class BlockAttender {
 public:
  BlockAttender(const AttentionShape& shape, int64_t most_rows)
      : s_(shape), memory_(key_floats_ + value_floats_ + most_rows * format_.Padded(s_.keys)) {}

  void TakeHead(const AttentionHead& head) {
    head_ = head;
    largest_key_.reset();
    if (packs_keys_) Pack(head.key, s_.key, s_.depth, s_.keys, keys_);
    if (packs_values_) Pack(head.value, s_.value, s_.keys, s_.width, values_);
  }

  void Run(int64_t row, int64_t rows) {
    const float* const query = head_.query + row * s_.query.row;
    ScoreMap map = s_.map;
    map.mask = MaskFrom(head_.mask, row * map.mask_row_stride);
    const auto [first, end] = KeysThatCount(map, query, rows);
    const int64_t count = end - first;
    map.mask = MaskFrom(map.mask, first);
    if (s_.depth == 0) {
      std::fill_n(scores_, rows * count, 0.0F);
    } else if (packs_keys_) {
      MultiplyColumns({rows, s_.depth, s_.keys, s_.query, {}, count}, query, {keys_, true}, first, end, {},
                      {scores_, true});
    } else {
      for (int64_t index = 0; index < rows; ++index) {
        MultiplyByVector(head_.key, count, s_.key.column, query + index * s_.query.row, s_.depth,
                         scores_ + index * count, 1);
      }
    }
    float scales[kBlockQueries];
    WeighScores(map, rows, count, scores_, scales);
    for (int64_t column = 0; column < s_.width; column += format_.width) {
      const int64_t columns = std::min(format_.width, s_.width - column);
      const int64_t stride = packs_values_ ? format_.Padded(columns) : s_.value.row;
      const float* const panel = packs_values_ ? values_ + column * s_.keys : head_.value + column;
      MultiplyColumns({.m = rows,
                       .k = count,
                       .n = columns,
                       .a = {count, 1},
                       .b = {stride, 1},
                       .c_row_stride = s_.output_row_stride,
                       .arithmetic = {.row_scales = scales}},
                      scores_, {panel + first * stride}, 0, columns, {},
                      {head_.output + row * s_.output_row_stride + column});
    }
  }

 private:
  void Pack(const float* b, MatrixStrides strides, int64_t depth, int64_t columns, float* panels) const {
    for (int64_t column = 0; column < columns; column += format_.width) {
      PackPanel(b + column * strides.column, strides.row, strides.column, depth,
                std::min(format_.width, columns - column), panels + column * depth);
    }
  }

  const void* MaskFrom(const void* mask, int64_t offset) const {
    return static_cast<const char*>(mask) + offset * (s_.map.masking == ScoreMap::Masking::kAdded ? 4 : 1);
  }

  // All keys, unless the others would add exactly nothing: that takes bounded scores and finite values.
  KeySpan KeysThatCount(const ScoreMap& map, const float* query, int64_t rows) {
    const KeySpan all = {0, s_.keys};
    if (map.masking == ScoreMap::Masking::kNone || !map.mask_has_columns || !packs_keys_ || !packs_values_ ||
        s_.query.column != 1) {
      return all;
    }
    KeySpan span = {s_.keys, 0};
    for (int64_t row = map.mask_row_stride == 0 ? 0 : rows - 1; row >= 0; --row) {
      const KeySpan open = OpenKeys(map, row, s_.keys).value_or(all);
      span = {std::min(span.first, open.first & -format_.lanes), std::max(span.end, open.end)};
      if (span.end - span.first + format_.lanes > s_.keys) return all;
    }
    if (!largest_key_) {
      const bool are_values_finite = std::isfinite(LargestMagnitude(values_, value_floats_));
      largest_key_ = are_values_finite ? LargestMagnitude(keys_, key_floats_) : INFINITY;
    }
    const float reach = *largest_key_ * static_cast<float>(s_.depth) * std::abs(map.factor);
    for (int64_t row = 0; row < rows; ++row) {
      if (!(LargestMagnitude(query + row * s_.query.row, s_.depth) * reach <= kMostScore)) return all;
    }
    return span;
  }

  const PanelFormat& format_ = NativePanelFormat();
  const AttentionShape& s_;
  const bool packs_keys_ = s_.queries > kMostDirectQueries || s_.key.row != 1 || s_.query.column != 1;
  const bool packs_values_ = s_.queries > kMostDirectQueries || s_.value.column != 1 ||
                             s_.width != format_.Padded(s_.width);
  const int64_t key_floats_ = packs_keys_ ? s_.depth * format_.Padded(s_.keys) : 0;
  const int64_t value_floats_ = packs_values_ ? s_.keys * format_.Padded(s_.width) : 0;
  const Scratch<float> memory_;
  float* const keys_ = memory_.data();
  float* const values_ = keys_ + key_floats_;
  float* const scores_ = values_ + value_floats_;
  AttentionHead head_{};
  std::optional<float> largest_key_;
};

}  // namespace

void Attend(const AttentionShape& s, absl::FunctionRef<AttentionHead(int64_t)> head_at) {
  const int64_t blocks = std::clamp(CeilDiv(kEnoughBlocks, s.heads), CeilDiv(s.queries, kBlockQueries),
                                    CeilDiv(s.queries, kShortBlockQueries));
  // Blocks hold whole tiles of the panel kernel.
  const int64_t tile_rows = NativePanelFormat().tile_rows;
  const int64_t tiles = CeilDiv(s.queries, tile_rows);
  const auto first_query = [&](int64_t block) {
    return std::min(s.queries, block * tiles / blocks * tile_rows);
  };
  const int64_t most_rows = std::min(s.queries, CeilDiv(tiles, blocks) * tile_rows);
  const double block_ns =
      static_cast<double>((most_rows + 6) * s.keys) * (0.2 + static_cast<double>(s.depth + s.width) / 100);
  ParallelItems(s.heads * blocks, block_ns, [&](Items& jobs) {
    BlockAttender attender(s, most_rows);
    int64_t head = -1;
    while (const std::optional<int64_t> job = jobs.Next()) {
      if (std::exchange(head, *job / blocks) != *job / blocks) attender.TakeHead(head_at(head));
      const int64_t first = first_query(*job % blocks);
      attender.Run(first, first_query(*job % blocks + 1) - first);
    }
  });
}

}  // namespace runnel
