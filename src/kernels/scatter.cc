#include "kernels/scatter.h"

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

}  // namespace runnel
