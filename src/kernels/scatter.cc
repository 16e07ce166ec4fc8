#include "kernels/scatter.h"

#include <algorithm>
#include <array>

#include "kernels/prefetch.h"

namespace runnel {

void ScatterRows(BinaryLoop combine, const Tensor& from, std::span<const int64_t> sources,
                 std::span<const int64_t> targets, int64_t length, Tensor& to) {
  if (length == 0) return;
  const size_t row_bytes = length * ElementSize(to.dtype());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i + kRowsAhead < targets.size() && targets[i + kRowsAhead] >= 0)
      PrefetchRow(to.raw(), targets[i + kRowsAhead], row_bytes);
    if (targets[i] < 0) continue;
    const int64_t source = sources.empty() ? static_cast<int64_t>(i) : sources[i];
    if (combine == nullptr) {
      CopyElements(from, source * length, to, targets[i] * length, length);
    } else {
      char* row = static_cast<char*>(to.mutable_raw()) + targets[i] * row_bytes;
      combine(row, static_cast<const char*>(from.raw()) + source * row_bytes, row, length, Repeat::kNeither);
    }
  }
}

void ReduceRows(BinaryLoop combine, const Tensor& from, std::span<const int64_t> sources,
                std::span<const int64_t> targets, int64_t length, Tensor& to) {
  constexpr size_t kBlock = 256;
  const auto is_block = [&](size_t first) {
    return first + kBlock <= targets.size() && targets[first] >= 0 &&
           std::ranges::all_of(targets.subspan(first, kBlock),
                               [&](int64_t target) { return target == targets[first]; });
  };
  const auto scatter = [&](size_t first, std::span<const int64_t> rows, Tensor& into) {
    if (!sources.empty())
      return ScatterRows(combine, from, sources.subspan(first, rows.size()), rows, length, into);
    ScatterRows(combine, from.View(static_cast<int64_t>(first) * length, {std::ssize(rows), length}), {},
                rows, length, into);
  };
  static constexpr std::array<int64_t, kBlock - 1> kFirstRow{};
  size_t done = 0;
  for (size_t first = 0; first < targets.size(); first += kBlock) {
    if (!is_block(first)) continue;
    scatter(done, targets.subspan(done, first - done), to);
    Tensor block =
        from.View((sources.empty() ? static_cast<int64_t>(first) : sources[first]) * length, {length})
            .Clone();
    scatter(first + 1, kFirstRow, block);
    ScatterRows(combine, block, {}, targets.subspan(first, 1), length, to);
    done = first + kBlock;
  }
  scatter(done, targets.subspan(done), to);
}

}  // namespace runnel
