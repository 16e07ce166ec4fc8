#pragma once

#include <memory>

namespace runnel {

// A thread that is about to send more may hold its writes back, so that they leave together. It flushes them
// before it does anything slow, and when its outermost WriteBatch ends.

class HeldWriter {
 public:
  virtual ~HeldWriter() = default;
  virtual void Flush() = 0;
};

// Nothing may wait for a peer while one lives.
class WriteBatch {
 public:
  WriteBatch();
  WriteBatch(const WriteBatch&) = delete;
  WriteBatch& operator=(const WriteBatch&) = delete;
  ~WriteBatch();
};

// Outside a WriteBatch it flushes at once.
void HoldWrite(std::shared_ptr<HeldWriter> writer);
bool HasHeldWrites();
void FlushHeldWrites();

}  // namespace runnel
