#pragma once

#include <span>

#include "cluster/collectives/schedules/schedule.h"

namespace runnel {

// Each gives one member's schedule for tensors of `elements`, in a group of two or more. Where stock has the
// algorithm, the keys are stock's. Every reduction merges in an order that all members share.

// The tensor is cut into fields of `field` elements. Each goes round the ring to be reduced, and again to be
// copied. A field's ring has each task's devices turned by one of `offsets`.
Schedule RingAllReduce(const Seating& seating, int64_t elements, int64_t field,
                       std::span<const int64_t> offsets);
// Up a tree to rank 0, and down again.
Schedule TreeAllReduce(const Seating& seating, int64_t elements);
// Each member sends all its elements to every other.
Schedule DirectAllReduce(const Seating& seating, int64_t elements);
// `elements` are the output's.
Schedule DirectReduceScatter(const Seating& seating, int64_t elements);

// `elements` are the input's. They move in pieces of `piece`, each on a lane of its own.
Schedule RingGather(const Seating& seating, int64_t elements, int64_t piece);
Schedule DirectGather(const Seating& seating, int64_t elements);
// Down a binary tree of tasks, and then one of each task's devices.
Schedule TreeBroadcast(const Seating& seating, int source, int64_t elements, int64_t piece);
// `elements` are one slice's, and the slice from rank r goes to `places[r]`.
Schedule DirectAllToAll(const Seating& seating, int64_t elements, std::span<const int> places);

}  // namespace runnel
