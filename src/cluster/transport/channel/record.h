#pragma once

#include <cstddef>
#include <cstdint>

namespace runnel {

// A channel's bytes are a row of records, each of which is this prefix, a Head and some of a body. A small
// message is one record. A large one comes in pieces on a lane, and those of other lanes and small messages
// pass in between.
struct RecordPrefix {
  enum Kind : uint16_t {
    kWhole = 1,
    kBeginning = 2,  // A head, and the size of the body that the lane's next pieces make up.
    kPiece = 3,
  };

  uint16_t kind;
  uint16_t lane;
  uint32_t head_bytes;
  uint64_t body_bytes;
};

inline constexpr size_t kLanesOfChannel = 3;
inline constexpr size_t kMaxWholeBodyBytes = 16 << 10;
inline constexpr size_t kMaxHeadBytes = 1 << 20;

}  // namespace runnel
