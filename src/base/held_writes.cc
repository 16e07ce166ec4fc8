#include "base/held_writes.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace runnel {
namespace {

thread_local int open_batches = 0;
// Apart from the list, since a plain thread-local needs no check that it was constructed.
thread_local bool has_held = false;
thread_local std::vector<std::shared_ptr<HeldWriter>> held;

}  // namespace

WriteBatch::WriteBatch() { ++open_batches; }

WriteBatch::~WriteBatch() {
  if (--open_batches == 0) FlushHeldWrites();
}

void HoldWrite(std::shared_ptr<HeldWriter> writer) {
  if (open_batches == 0) return writer->Flush();
  if (std::find(held.rbegin(), held.rend(), writer) == held.rend()) held.push_back(std::move(writer));
  has_held = true;
}

bool HasHeldWrites() { return has_held; }

void FlushHeldWrites() {
  while (std::exchange(has_held, false)) {
    for (const auto& writer : std::exchange(held, {})) writer->Flush();
  }
}

}  // namespace runnel
