#include "cluster/collectives/schedules/algorithms.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace runnel {
namespace {

constexpr int kTreeFanIn = 4;

// The ranks in the order of the ring.
std::vector<int> Ring(const Seating& seating, int64_t offset) {
  std::vector<int> ring;
  for (const int devices : seating.devices_of_tasks) {
    const int first = std::ssize(ring);
    const auto turn = static_cast<int>(std::abs(offset % devices));
    for (int index = 0; index < devices; ++index) {
      const int turned = (index + turn) % devices;
      ring.push_back(first + (offset < 0 ? devices - 1 - turned : turned));
    }
  }
  return ring;
}

int PositionOf(int rank, const std::vector<int>& ranks) {
  return static_cast<int>(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
}

// Calls add(first, count, suffix of its keys) for each piece, and once even if there are no elements.
template <class Add>
void ForEachPiece(int64_t elements, int64_t piece, const Add& add) {
  add(0, std::min(elements, piece), "");
  for (int64_t first = piece; first < elements; first += piece)
    add(first, std::min(piece, elements - first), Cat("+", first));
}

// Merges every member's elements from `input` on, in order of rank.
Lane MergeFromAll(const Seating& seating, int64_t input, int64_t elements) {
  Lane lane;
  for (int rank = 0; rank < seating.size; ++rank) {
    if (rank == seating.rank) {
      lane.push_back({rank == 0 ? Action::kCopyInput : Action::kMergeInput, elements, input});
    } else {
      lane.push_back({rank == 0 ? Action::kReceive : Action::kAccumulate, elements, 0, 0, rank});
    }
  }
  lane.push_back({Action::kFinish, elements});
  return lane;
}

// Each member gets the elements from its rank times `step_of_input` on.
Lane SendToAll(const Seating& seating, int64_t elements, int64_t step_of_input) {
  Lane lane;
  for (int step = 1; step < seating.size; ++step) {
    const int peer = (seating.rank + step) % seating.size;
    lane.push_back({Action::kSendInput, elements, peer * step_of_input, 0, peer});
  }
  return lane;
}

int ParentInTree(int position, int root) {
  if (position == root) return -1;
  if (root == 0) return (position - 1) / 2;
  return position < 2 ? root : position / 2 - 1;
}

// One level of a broadcast, among `ranks`.
void AddTree(const std::vector<int>& ranks, int own_rank, int root, int level, Lane& lane) {
  const int own = PositionOf(own_rank, ranks);
  if (own == std::ssize(ranks)) return;
  const auto key = [&](int from, int to) { return Cat(":", level, ":", from, ":", to); };
  if (const int parent = ParentInTree(own, root); parent >= 0)
    lane.push_back({Action::kReceive, 0, 0, 0, ranks[parent], key(parent, own)});
  for (int child = 0; child < std::ssize(ranks); ++child) {
    if (ParentInTree(child, root) == own)
      lane.push_back({Action::kSendOutput, 0, 0, 0, ranks[child], key(own, child)});
  }
}

}  // namespace

Schedule RingAllReduce(const Seating& seating, int64_t elements, int64_t field,
                       std::span<const int64_t> offsets) {
  const int size = seating.size;
  Schedule schedule;
  for (int64_t subdivision = 0; subdivision < std::ssize(offsets); ++subdivision) {
    const std::vector<int> ring = Ring(seating, offsets[subdivision]);
    const int own = PositionOf(seating.rank, ring);
    const int before = (own + size - 1) % size;
    // The field that starts here comes first, and then the others in the order of their arrival.
    for (int hops = 0; hops < size; ++hops) {
      const int64_t index = (own - hops + size) % size * std::ssize(offsets) + subdivision;
      const int64_t first = index * field;
      const int64_t count = std::min(field, elements - first);
      if (count <= 0) continue;
      Lane& lane = schedule.emplace_back();
      const auto receive = [&](int pass) {
        lane.push_back(
            {Action::kReceive, count, 0, first, ring[before], Cat(":", pass, ":", index, ":", before)});
      };
      const auto send = [&](int pass, Action::Kind kind) {
        lane.push_back(
            {kind, count, first, first, ring[(own + 1) % size], Cat(":", pass, ":", index, ":", own)});
      };
      if (hops > 0) {
        receive(0);
        lane.push_back({Action::kMergeInput, count, first, first});
      }
      if (hops == size - 1) {
        lane.push_back({Action::kFinish, count, 0, first});
      } else {
        send(0, hops == 0 ? Action::kSendInput : Action::kSendOutput);
        receive(1);
      }
      if (hops != size - 2) send(1, Action::kSendOutput);
    }
  }
  return schedule;
}

Schedule TreeAllReduce(const Seating& seating, int64_t elements) {
  const int first_child = seating.rank * kTreeFanIn + 1;
  const int end_child = std::min(first_child + kTreeFanIn, seating.size);
  const int parent = (seating.rank - 1) / kTreeFanIn;
  Lane lane{{Action::kCopyInput, elements}};
  for (int child = first_child; child < end_child; ++child)
    lane.push_back({Action::kAccumulate, elements, 0, 0, child});
  if (seating.rank == 0) {
    lane.push_back({Action::kFinish, elements});
  } else {
    lane.push_back({Action::kSendOutput, elements, 0, 0, parent});
    lane.push_back({Action::kReceive, elements, 0, 0, parent});
  }
  for (int child = first_child; child < end_child; ++child)
    lane.push_back({Action::kSendOutput, elements, 0, 0, child});
  return {std::move(lane)};
}

Schedule DirectAllReduce(const Seating& seating, int64_t elements) {
  return {SendToAll(seating, elements, 0), MergeFromAll(seating, 0, elements)};
}

Schedule DirectReduceScatter(const Seating& seating, int64_t elements) {
  return {SendToAll(seating, elements, elements), MergeFromAll(seating, seating.rank * elements, elements)};
}

Schedule RingGather(const Seating& seating, int64_t elements, int64_t piece) {
  const int size = seating.size;
  const int own = seating.rank;
  const int before = (own + size - 1) % size;
  Schedule schedule;
  for (int hops = 0; hops < size && elements > 0; ++hops) {
    const int origin = (own - hops + size) % size;
    ForEachPiece(elements, piece, [&](int64_t first, int64_t count, const std::string& suffix) {
      const int64_t place = origin * elements + first;
      Lane& lane = schedule.emplace_back();
      if (hops > 0)
        lane.push_back({Action::kReceive, count, 0, place, before, Cat(":0:", origin, ":", before, suffix)});
      if (hops < size - 1) {
        lane.push_back({hops == 0 ? Action::kSendInput : Action::kSendOutput, count, first, place,
                        (own + 1) % size, Cat(":0:", origin, ":", own, suffix)});
      }
      if (hops == 0) lane.push_back({Action::kCopyInput, count, first, place});
    });
  }
  return schedule;
}

Schedule DirectGather(const Seating& seating, int64_t elements) {
  Schedule schedule{SendToAll(seating, elements, 0)};
  for (int rank = 0; rank < seating.size; ++rank) {
    schedule.push_back(
        {{rank == seating.rank ? Action::kCopyInput : Action::kReceive, elements, 0, rank * elements, rank}});
  }
  return schedule;
}

Schedule TreeBroadcast(const Seating& seating, int source, int64_t elements, int64_t piece) {
  std::vector<int> envoys;
  std::vector<int> own_devices;
  int own_task = 0;
  int first = 0;
  for (const int devices : seating.devices_of_tasks) {
    const auto holds = [&](int rank) { return rank >= first && rank < first + devices; };
    if (holds(seating.rank)) {
      own_task = std::ssize(envoys);
      own_devices.resize(devices);
      std::iota(own_devices.begin(), own_devices.end(), first);
    }
    envoys.push_back(holds(source) ? source : first);
    first += devices;
  }
  Lane pattern;
  const bool spans_tasks = envoys.size() > 1;
  if (spans_tasks) AddTree(envoys, seating.rank, PositionOf(source, envoys), 0, pattern);
  AddTree(own_devices, seating.rank, PositionOf(envoys[own_task], own_devices),
          spans_tasks ? own_task + 1 : 0, pattern);

  Schedule schedule;
  ForEachPiece(elements, piece, [&](int64_t start, int64_t count, const std::string& suffix) {
    for (Action& action : schedule.emplace_back(pattern)) {
      action.count = count;
      action.output = start;
      action.key += suffix;
    }
  });
  return schedule;
}

Schedule DirectAllToAll(const Seating& seating, int64_t elements, std::span<const int> places) {
  Schedule schedule{SendToAll(seating, elements, elements)};
  for (Action& send : schedule[0]) send.key = Cat(seating.rank, send.peer);
  for (int rank = 0; rank < seating.size; ++rank) {
    schedule.push_back({{rank == seating.rank ? Action::kCopyInput : Action::kReceive, elements,
                         rank * elements, places[rank] * elements, rank, Cat(rank, seating.rank)}});
  }
  return schedule;
}

}  // namespace runnel
