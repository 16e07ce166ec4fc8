#include "kernels/dnn/tiled_product.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/dnn/channels.h"

namespace runnel {
namespace {

// A block of `a` this large stays in the second-level cache while panels pass through.
constexpr int64_t kBlockFloats = 64 << 10;
constexpr int64_t kFewestBlockRows = 126;
// Weights this small stay there whole. Short blocks then write the result almost in order.
constexpr int64_t kSmallWeights = 32 << 10;
constexpr int64_t kRowsForSmallWeights = 48;
// A panel this deep stays there while one short block after another reads it.
constexpr int64_t kKeptDepth = 1536;

// A product is cut into this many tiles, so long as each takes kLeastTileNs and is no smaller than these.
constexpr int64_t kEnoughTiles = 64;
constexpr double kLeastTileNs = 3000;
constexpr int64_t kFewestCutRows = 12;
constexpr int64_t kLeastSplitDepth = 256;
// A sum of more blocks is split too, for its digits' sake, unless the partial results would take too much
// room.
constexpr int64_t kMostBlocksInSum = 32;
constexpr int64_t kMostPartialFloats = 4 << 20;

// The columns of a transposed `a` that lie further apart are copied together first, for use with so many
// panels.
constexpr int64_t kFarColumnStride = 64;
constexpr int64_t kPanelsForCopiedRows = 8;

// A `b` this narrow is read in place by those few rows, since a block of it stays in the cache whole.
constexpr int64_t kWidestInPlace = 256;

int64_t BlockDepthFor(int64_t depth) {
  return depth <= kBlockDepth ? depth : CeilDiv(depth, CeilDiv(depth, kBlockDepth));
}

void PlaceSums(PanelProduct& p, float* sums, int64_t stride) {
  p.c = sums;
  p.c_stride = stride;
  p.epilogue = {};
  p.cold_result = {};
}

// Runs `p`, which ends the sums from this row and column of the result on.
void FinishPanel(PanelProduct& p, const Epilogue& epilogue, const ResultPlace& c, int64_t c_stride,
                 int64_t row, int64_t column) {
  p.epilogue = epilogue.From(column, row * c_stride + column);
  if (c.sink == nullptr) {
    const CodedRows rows = CodedRows{c.data, c_stride, epilogue.result_coding}.From(row, column);
    p.cold_result = c.is_cached ? CodedRows() : rows;
    p.c = rows.data;
    p.c_stride = c_stride;
    return MultiplyPanel(p);
  }
  alignas(64) float values[kMostResultBlockRows * kMaxPanelWidth];
  PanelProduct part = p;
  part.c = values;
  part.c_stride = p.columns;
  part.residual_stride = c_stride;
  const int64_t blocks = CeilDiv(p.rows, kMostResultBlockRows);
  part.upcoming_count = p.upcoming_count / blocks;
  for (int64_t done = 0; done < p.rows; done += part.rows, part.upcoming += part.upcoming_count) {
    // The last block is not left with very few rows.
    const int64_t left = p.rows - done;
    part.rows = left <= kMostResultBlockRows      ? left
                : left < kMostResultBlockRows + 4 ? 12
                                                  : kMostResultBlockRows;
    if (p.patches.row_offsets != nullptr) {
      part.patches.row_offsets = p.patches.row_offsets + done;
    } else {
      part.a = p.a + done * p.a_row_stride;
    }
    if (p.earlier != nullptr) part.earlier = p.earlier + done * NativePanelFormat().width;
    part.epilogue = p.epilogue.From(0, done * c_stride);
    part.arithmetic = p.arithmetic.From(done, 0, 0);
    if (!c.is_cached) part.cold_result = c.sink_rows.From(row + done, column);
    MultiplyPanel(part);
    (*c.sink)({values, row + done, part.rows, column, p.columns});
  }
}

// How a product is cut: into blocks of rows, groups of panels, and splits of the depth.
struct Tiling {
  explicit Tiling(const MatMulShape& s, const PanelFormat& format) {
    const int64_t panels = CeilDiv(s.n, format.width);
    copies_a = s.a.column > kFarColumnStride && !s.has_patches() && panels > 1 && s.m >= kFewestCutRows;
    int64_t most_rows = std::max(kBlockFloats / std::min<int64_t>(s.k, 1024), kFewestBlockRows);
    int64_t group_panels = 1;
    if (copies_a) {
      most_rows = kMaxPanelWidth / format.tile_rows * format.tile_rows;
      group_panels = kPanelsForCopiedRows;
    } else if (s.k * s.n <= kSmallWeights && s.m >= 8 * kRowsForSmallWeights) {
      most_rows = kRowsForSmallWeights;
      group_panels = panels;
    }
    row_tiles = CeilDiv(s.m, format.tile_rows);
    blocks = CeilDiv(row_tiles, most_rows / format.tile_rows);
    groups = CeilDiv(panels, group_panels);
    group_columns = CeilDiv(panels, groups) * format.width;
    groups = CeilDiv(s.n, group_columns);
    // Threads split the larger operand, so that each reads only its share of it.
    is_by_columns = blocks <= 2 && (s.n >= s.m || s.k * s.n > 2 * kBlockFloats);

    const double cost_ns = ProductCostNs(s);
    const auto wanted = static_cast<int64_t>(std::min<double>(
        CeilDiv(kEnoughTiles, s.batch.turns()), cost_ns < kParallelThresholdNs ? 1 : cost_ns / kLeastTileNs));
    const int64_t most_blocks = std::max(blocks, s.m / kFewestCutRows);
    int64_t splits =
        std::min(CeilDiv(s.k, kMostBlocksInSum * kBlockDepth), kMostPartialFloats / (s.m * s.n) + 1);
    if (s.keeps_sums_whole) {
      splits = 1;
      blocks = std::clamp(CeilDiv(wanted, groups), blocks, most_blocks);
    } else if (blocks * groups * splits < wanted) {
      if (most_blocks > 1) splits = std::max(splits, std::min(CeilDiv(s.k, kKeptDepth), wanted));
      blocks = std::clamp(CeilDiv(wanted, groups * splits), blocks, most_blocks);
      if (2 * blocks * groups * splits <= wanted)
        splits = std::max(splits, std::min(wanted / (blocks * groups), s.k / kLeastSplitDepth));
    }
    split_depth = CeilDiv(s.k, splits);
    block_depth = BlockDepthFor(split_depth);
  }

  int64_t row_tiles;
  int64_t blocks;
  int64_t groups;
  int64_t group_columns;
  int64_t split_depth;
  int64_t block_depth;
  bool is_by_columns;
  bool copies_a;
};

class TiledProduct {
 public:
  TiledProduct(const MatMulShape& shape, const float* a, RightOperand b, const Epilogue& epilogue,
               const ResultPlace& c)
      : s_(shape), a_(a), b_(b), epilogue_(epilogue), c_(c) {}

  void Run() {
    std::optional<Scratch<float>> packed;
    if (!b_.is_packed && !reads_b_in_place_ && tiling_.blocks > 1 && !keeps_strip_) {
      PackPanels(s_, b_.data, packed.emplace(s_.k * format_.Padded(s_.n)).data());
      b_ = {packed->data(), true};
    }
    std::optional<Scratch<float>> partial;
    if (splits_ > 1) partial_ = partial.emplace(splits_ * s_.m * s_.n).data();
    const int64_t tiles = tiling_.blocks * tiling_.groups * splits_;
    ParallelItems(tiles, ProductCostNs(s_) / static_cast<double>(tiles), [&](Items& items) {
      Room room;
      while (const std::optional<int64_t> index = items.Next()) RunTile(TileAt(*index), room);
    });
    if (splits_ > 1) AddSplits();
  }

 private:
  struct Tile {
    int64_t block;
    int64_t group;
    int64_t split;
  };

  // One thread's scratch space, each part of which is made when it is first needed.
  struct Room {
    std::optional<Scratch<float>> sums;
    std::optional<Scratch<float>> a;
    std::optional<Scratch<float>> b;
    // The strip that `b` holds.
    int64_t strip = -1;
  };

  static float* Space(std::optional<Scratch<float>>& scratch, int64_t floats) {
    return (scratch ? *scratch : scratch.emplace(floats)).data();
  }

  Tile TileAt(int64_t index) const {
    const Tiling& t = tiling_;
    if (t.is_by_columns) return {index % t.blocks, index / t.blocks / splits_, index / t.blocks % splits_};
    return {index / t.groups % t.blocks, index % t.groups, index / t.groups / t.blocks};
  }

  int64_t FirstRow(int64_t block) const {
    return std::min(s_.m, block * tiling_.row_tiles / tiling_.blocks * format_.tile_rows);
  }

  void RunTile(const Tile& tile, Room& room) const {
    const int64_t row = FirstRow(tile.block);
    const int64_t first_column = tile.group * tiling_.group_columns;
    const int64_t end_column = std::min(s_.n, first_column + tiling_.group_columns);
    const int64_t first_depth = tile.split * tiling_.split_depth;
    const int64_t end_depth = std::min(s_.k, first_depth + tiling_.split_depth);
    const int64_t strip = tile.group * splits_ + tile.split;
    const bool has_strip = std::exchange(room.strip, strip) == strip && keeps_strip_;
    PanelProduct p = {.rows = FirstRow(tile.block + 1) - row};
    for (int64_t depth = first_depth; depth < end_depth; depth += p.depth) {
      p.depth = std::min(tiling_.block_depth, end_depth - depth);
      PlaceLeft(p, row, depth, room);
      for (int64_t column = first_column; column < end_column; column += format_.width) {
        p.columns = std::min(format_.width, s_.n - column);
        if (b_.is_packed) {
          PlacePacked(p, depth, column, tile.block);
        } else {
          PlaceUnpacked(p, depth, column, keeps_strip_ ? depth - first_depth : 0, has_strip, room);
        }
        float* sums = nullptr;
        if (p.depth < end_depth - first_depth)
          sums = Space(room.sums, most_rows_ * tiling_.group_columns) + (column - first_column) * most_rows_;
        p.earlier = depth > first_depth ? sums : nullptr;
        p.arithmetic = s_.arithmetic.From(row, column, depth);
        if (depth + p.depth < end_depth) {
          p.columns = format_.Padded(p.columns);
          PlaceSums(p, sums, format_.width);
        } else if (splits_ > 1) {
          PlaceSums(p, partial_ + (tile.split * s_.m + row) * s_.n + column, s_.n);
        } else {
          FinishPanel(p, epilogue_, c_, s_.c_row_stride, row, column);
          continue;
        }
        MultiplyPanel(p);
      }
    }
  }

  void PlaceLeft(PanelProduct& p, int64_t row, int64_t depth, Room& room) const {
    p.a = s_.has_patches() ? a_ : a_ + row * s_.a.row + depth * s_.a.column;
    p.a_row_stride = s_.a.row;
    p.a_depth_stride = s_.a.column;
    if (s_.has_patches()) p.patches = s_.patches.From(row, depth);
    if (!tiling_.copies_a) return;
    float* const copy = Space(room.a, tiling_.block_depth * kMaxPanelWidth);
    PackPanel(p.a, s_.a.column, s_.a.row, p.depth, p.rows, copy);
    p.a = copy;
    p.a_row_stride = 1;
    p.a_depth_stride = format_.Padded(p.rows);
  }

  // The blocks of rows that read one strip share the fetching of the next.
  void PlacePacked(PanelProduct& p, int64_t depth, int64_t column, int64_t block) const {
    p.b_stride = format_.Padded(p.columns);
    const int64_t at = column * s_.k + depth * p.b_stride;
    const int64_t sharers = tiling_.is_by_columns ? tiling_.blocks : 1;
    const int64_t ahead = tiling_.group_columns > format_.width ? s_.k
                          : sharers > 1                         ? tiling_.split_depth
                                                                : p.depth;
    const int64_t count = p.depth * p.b_stride / sharers;
    const int64_t upcoming = std::min(at + ahead * p.b_stride + block % sharers * count, packed_floats_);
    p.b = b_.data + at;
    p.upcoming = b_.data + upcoming;
    p.upcoming_count = std::min(count, packed_floats_ - upcoming);
  }

  void PlaceUnpacked(PanelProduct& p, int64_t depth, int64_t column, int64_t depth_in_strip, bool has_strip,
                     Room& room) const {
    p.b = b_.data + depth * s_.b.row + column * s_.b.column;
    p.b_stride = s_.b.row;
    if (reads_b_in_place_ && p.columns == format_.Padded(p.columns)) {
      // The panels of a narrow `b` share the fetching of its next block.
      const int64_t later_rows = s_.b.row <= kWidestInPlace ? std::min(p.depth, s_.k - depth - p.depth) : 0;
      p.upcoming = b_.data + (depth + p.depth) * s_.b.row + column * later_rows;
      p.upcoming_count = later_rows * p.columns;
      return;
    }
    p.upcoming_count = 0;
    p.b_stride = format_.Padded(p.columns);
    float* const panel =
        Space(room.b, (keeps_strip_ ? tiling_.split_depth : tiling_.block_depth) * format_.width) +
        depth_in_strip * p.b_stride;
    if (!has_strip) PackPanel(p.b, s_.b.row, s_.b.column, p.depth, p.columns, panel);
    p.b = panel;
  }

  void AddSplits() const {
    const int64_t split_floats = s_.m * s_.n;
    constexpr int64_t kMostInOneSum = 16;
    const bool are_many = splits_ > kMostInOneSum;
    if (are_many) SumChannels({.x = partial_}, splits_, split_floats, partial_);
    const int64_t terms = are_many ? 1 : splits_;
    ParallelFor(s_.m, 20 + 0.1 * static_cast<double>((terms + 1) * s_.n), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* const sums = partial_ + row * s_.n;
        void* const out = c_.sink != nullptr
                              ? sums
                              : CodedRows{c_.data, s_.c_row_stride, epilogue_.result_coding}.From(row).data;
        AddRows(sums, terms, split_floats, s_.n, epilogue_.From(0, row * s_.c_row_stride), out);
        if (c_.sink != nullptr) (*c_.sink)({sums, row, 1, 0, s_.n});
      }
    });
  }

  const PanelFormat& format_ = NativePanelFormat();
  const MatMulShape& s_;
  const Tiling tiling_{s_, format_};
  const int64_t splits_ = CeilDiv(s_.k, tiling_.split_depth);
  const int64_t most_rows_ = CeilDiv(tiling_.row_tiles, tiling_.blocks) * format_.tile_rows;
  const int64_t packed_floats_ = s_.k * format_.Padded(s_.n);
  // Rows far apart compete for the same cache sets, which only matters if they are read many times.
  const bool reads_b_in_place_ =
      s_.b.column == 1 &&
      (s_.m <= 2 * format_.tile_rows ||
       (s_.b.row <= (tiling_.copies_a ? kWidestInPlace : format_.width) && s_.n == format_.Padded(s_.n)));
  // A thread packs a strip of `b` once for all the blocks of rows that it multiplies by it.
  const bool keeps_strip_ = tiling_.is_by_columns && tiling_.blocks > 1 &&
                            tiling_.group_columns == format_.width&& tiling_.split_depth <= kKeptDepth;
  const float* const a_;
  RightOperand b_;
  const Epilogue& epilogue_;
  const ResultPlace c_;
  // The result of each split, if there are several.
  float* partial_ = nullptr;
};

}  // namespace

void PackPanels(const MatMulShape& s, const float* b, float* panels) {
  const PanelFormat& format = NativePanelFormat();
  constexpr int64_t kDepthAtOnce = 64;
  const int64_t across = CeilDiv(s.n, format.width);
  const int64_t down = CeilDiv(s.k, kDepthAtOnce);
  const auto part_ns = static_cast<double>(std::min(s.k, kDepthAtOnce) * std::min(s.n, format.width)) / 6;
  ParallelFor(down * across, part_ns, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      // The parts follow b's own order in memory.
      const bool is_transposed = s.b.column != 1;
      const int64_t depth = (is_transposed ? part % down : part / across) * kDepthAtOnce;
      const int64_t column = (is_transposed ? part / down : part % across) * format.width;
      const int64_t columns = std::min(format.width, s.n - column);
      PackPanel(b + depth * s.b.row + column * s.b.column, s.b.row, s.b.column,
                std::min(kDepthAtOnce, s.k - depth), columns,
                panels + column * s.k + depth * format.Padded(columns));
    }
  });
}

Tensor PackPanels(const MatMulShape& s, const float* b) {
  Tensor packed(DType::kFloat, {s.k, NativePanelFormat().Padded(s.n)});
  PackPanels(s, b, packed.mutable_data<float>());
  return packed;
}

// The arithmetic on whole vectors, reading `b` and writing `c`.
double ProductCostNs(const MatMulShape& s) {
  const auto width = static_cast<double>(NativePanelFormat().Padded(s.n));
  return width * (static_cast<double>(s.m) * static_cast<double>(s.k) / 80 + static_cast<double>(s.k) / 10 +
                  static_cast<double>(s.m) / 16);
}

void MultiplyInTiles(const MatMulShape& s, const float* a, RightOperand b, const Epilogue& epilogue,
                     const ResultPlace& c) {
  const PanelFormat& format = NativePanelFormat();
  const bool is_ready =
      b.is_packed || (s.b.column == 1 && s.n == format.Padded(s.n) && s.b.row <= format.width);
  if (s.k > kBlockDepth || !is_ready || ProductCostNs(s) >= kParallelThresholdNs)
    return TiledProduct(s, a, b, epilogue, c).Run();
  // Working out a tiling would take longer than many such products do.
  MultiplyColumns(s, a, b, 0, s.n, epilogue, c);
}

void MultiplyColumns(const MatMulShape& s, const float* a, RightOperand b, int64_t first, int64_t end,
                     const Epilogue& epilogue, const ResultPlace& c) {
  const PanelFormat& format = NativePanelFormat();
  const int64_t block_depth = BlockDepthFor(s.k);
  const bool has_small_weights = s.k * (end - first) <= kSmallWeights / 2 && s.m >= 2 * kRowsForSmallWeights;
  const int64_t block_rows = has_small_weights ? kRowsForSmallWeights : s.m;
  const int64_t packed_floats = s.k * format.Padded(s.n);
  std::optional<Scratch<float>> sums;
  if (block_depth < s.k) sums.emplace(block_rows * format.width);
  PanelProduct p = {.a_row_stride = s.a.row, .a_depth_stride = s.a.column};
  for (int64_t row = 0; row < s.m; row += block_rows) {
    p.rows = std::min(block_rows, s.m - row);
    for (int64_t column = first; column < end;) {
      const int64_t panel = column & -format.width;
      const int64_t columns = std::min(panel + format.width, end) - column;
      p.b_stride = b.is_packed ? format.Padded(std::min(format.width, s.n - panel)) : s.b.row;
      for (int64_t depth = 0; depth < s.k; depth += block_depth) {
        p.depth = std::min(block_depth, s.k - depth);
        p.a = s.has_patches() ? a : a + row * s.a.row + depth * s.a.column;
        if (s.has_patches()) p.patches = s.patches.From(row, depth);
        const int64_t at = panel * s.k + depth * p.b_stride;
        p.b = b.data + at + column - panel;
        if (b.is_packed && p.rows > format.tile_rows) {
          const int64_t next = at + p.depth * p.b_stride;
          p.upcoming = b.data + next;
          p.upcoming_count = row == 0 ? std::min(p.depth * p.b_stride, packed_floats - next) : 0;
        }
        p.arithmetic = s.arithmetic.From(row, column, depth);
        p.earlier = depth > 0 ? sums->data() : nullptr;
        if (depth + block_depth < s.k) {
          p.columns = format.Padded(columns);
          PlaceSums(p, sums->data(), format.width);
          MultiplyPanel(p);
        } else {
          p.columns = columns;
          FinishPanel(p, epilogue, c, s.c_row_stride, row, column - first);
        }
      }
      column += columns;
    }
  }
}

}  // namespace runnel
