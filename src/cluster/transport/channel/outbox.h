#pragma once

#include <array>
#include <deque>
#include <string>

#include "cluster/transport/channel/record.h"
#include "cluster/transport/slices.h"
#include "proto/channel.pb.h"

namespace runnel {

// The messages that wait for a carrier, cut into frames. Small ones keep their order. Not thread-safe.
class Outbox {
 public:
  // A large body is shared, not copied.
  void Add(const channel::Head& head, Slices body);
  // It leaves after all that was added before, however large.
  void AddLast(const channel::Head& head);

  bool empty() const;
  size_t small_bytes() const { return small_bytes_; }
  // About `bytes` of what waits, small messages first.
  Slices TakeFrame(size_t bytes);

 private:
  struct Large {
    uint64_t number;
    std::string beginning;
    Slices body;
    size_t slice = 0;
    size_t offset = 0;
  };
  struct Last {
    uint64_t after;
    channel::Head head;
  };

  size_t TakePiece(uint16_t lane, size_t bytes, Slices& frame);
  void ReleaseLast();

  std::deque<std::string> small_;
  size_t small_bytes_ = 0;
  std::array<std::deque<Large>, kLanesOfChannel> lanes_;
  uint16_t next_lane_ = 0;
  uint64_t large_added_ = 0;
  std::deque<Last> last_;
};

}  // namespace runnel
