#include "cluster/collectives/schedules/choice.h"

#include <algorithm>

#include "cluster/collectives/schedules/algorithms.h"

namespace runnel {
namespace {

using Kind = CollectiveCall::Kind;

// Stock grows each field to the next multiple of this, even one that is a multiple already.
constexpr int64_t kStockAlignment = 64;
constexpr int64_t kStockFieldBytes = 4 << 20;
constexpr int64_t kMostSubdivisions = 1 << 12;

// A piece is merged or passed on while it is still in the cache, and while the next one is under way.
constexpr int64_t kPieceBytes = 512 << 10;
// Sending to everyone takes one hop, and is best while its messages are few and short.
constexpr int kMostDirectMembers = 4;
constexpr int64_t kMostDirectBytes = 128 << 10;
// A ring's many hops pay only when each carries this much.
constexpr int64_t kLeastRingFieldBytes = 16 << 10;

int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

std::vector<int64_t> StockOffsets(const CollectiveCall& call, const Seating& seating) {
  Require(std::ssize(call.subdivision_offsets) <= kMostSubdivisions, "subdiv_offsets has more than ",
          kMostSubdivisions, " values");
  if (!call.subdivision_offsets.empty()) return call.subdivision_offsets;
  if (call.most_subdivisions < 0) return {0};
  const int64_t devices = seating.size / std::ssize(seating.devices_of_tasks);
  const int64_t most =
      std::min(call.most_subdivisions > 0 ? call.most_subdivisions : 2, kMostSubdivisions) * devices;
  const auto bytes = static_cast<int64_t>(call.input.byte_size());
  int64_t count = 1;
  while (bytes / (seating.size * count) > kStockFieldBytes && count < most) ++count;
  std::vector<int64_t> offsets(count);
  for (int64_t index = 0; index < count; ++index)
    offsets[index] = index * std::max<int64_t>(devices / count, 1) * (index % 2 == 0 ? 1 : -1);
  return offsets;
}

bool SuitsDirect(const Tensor& input, const Seating& seating) {
  return seating.size <= kMostDirectMembers &&
         static_cast<int64_t>(input.byte_size()) * (seating.size - 1) <= kMostDirectBytes;
}

Schedule OwnAllReduce(const Tensor& input, const Seating& seating) {
  const auto bytes = static_cast<int64_t>(input.byte_size());
  if (SuitsDirect(input, seating)) return DirectAllReduce(seating, input.elements());
  if (bytes < kLeastRingFieldBytes * seating.size) return TreeAllReduce(seating, input.elements());
  const std::vector<int64_t> offsets(CeilDiv(bytes, kPieceBytes * seating.size));
  return RingAllReduce(seating, input.elements(),
                       CeilDiv(input.elements(), seating.size * std::ssize(offsets)), offsets);
}

}  // namespace

Schedule StockSchedule(const CollectiveCall& call, const Seating& seating, const Agreement& agreement) {
  const int64_t elements = call.output.elements();
  switch (call.kind) {
    case Kind::kAllReduce: {
      const std::vector<int64_t> offsets = StockOffsets(call, seating);
      const auto size = static_cast<int64_t>(PlainSize(call.output.dtype()));
      const int64_t bytes = CeilDiv(elements, seating.size * std::ssize(offsets)) * size;
      return RingAllReduce(seating, elements, (bytes / kStockAlignment + 1) * kStockAlignment / size,
                           offsets);
    }
    case Kind::kBroadcast:
      return TreeBroadcast(seating, agreement.source, elements, INT64_MAX);
    case Kind::kGather:
      return RingGather(seating, call.input.elements(), INT64_MAX);
    case Kind::kAllToAll:
      return DirectAllToAll(seating, elements / seating.size, agreement.places);
    case Kind::kReduceScatter:
      break;
  }
  throw Unimplemented("stock TensorFlow has no reduce-scatter on a CPU; make every member a Runnel task");
}

Schedule OwnSchedule(const CollectiveCall& call, const Seating& seating, const Agreement& agreement) {
  const int64_t piece = kPieceBytes / static_cast<int64_t>(PlainSize(call.output.dtype()));
  switch (call.kind) {
    case Kind::kAllReduce:
      return OwnAllReduce(call.input, seating);
    case Kind::kBroadcast:
      return TreeBroadcast(seating, agreement.source, call.output.elements(), piece);
    case Kind::kGather:
      return SuitsDirect(call.input, seating) ? DirectGather(seating, call.input.elements())
                                              : RingGather(seating, call.input.elements(), piece);
    case Kind::kReduceScatter:
      return DirectReduceScatter(seating, call.output.elements());
    case Kind::kAllToAll:
      break;
  }
  return StockSchedule(call, seating, agreement);
}

}  // namespace runnel
