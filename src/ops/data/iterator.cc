#include "ops/data/iterator.h"

#include <absl/cleanup/cleanup.h>

#include "base/memory_limit.h"

namespace runnel::data {

Pull Iterator::Next(Pump& pump, Element& out) {
  if (!pump.MayPull()) return Pull::kPending;
  // A function can return a dataset that calls it again, which no look at one dataset shows.
  thread_local int nesting = 0;
  if (nesting > 2 * kMaxNesting) {
    throw ResourceExhausted("datasets nest more than ", kMaxNesting, " deep; end the recursion sooner");
  }
  ++nesting;
  const absl::Cleanup leave = [] { --nesting; };
  return Advance(pump, out);
}

void UnsavableIterator::Transfer(State& /*state*/) {
  throw Unimplemented(what_, " does not support checkpointing; leave the iterator out of the checkpoint");
}

Outcome Outcome::Of(Iterator& iterator, Pump& pump) {
  Outcome outcome;
  outcome.status = Capture([&] { outcome.pull = iterator.Next(pump, outcome.element); });
  return outcome;
}

Pull Outcome::HandOver(Element& out) {
  ThrowIfError(status);
  out = std::move(element);
  return pull;
}

size_t ByteSize(const Element& element) {
  size_t bytes = sizeof(Element) + element.size() * sizeof(Tensor);
  for (const Tensor& component : element) bytes += component.byte_size() + TextBytes(component);
  return bytes;
}

void BufferBudget::Add(const Element& element, int64_t still_to_come) {
  const size_t most_bytes = MemoryLimit() / 2;
  const size_t bytes = bytes_ + ByteSize(element);
  if (bytes > most_bytes || static_cast<size_t>(still_to_come) > most_bytes / sizeof(Tensor)) {
    throw ResourceExhausted(buffer_, " would take more than half of the ", MemoryLimit(),
                            " bytes that tensors may take; make it smaller, or raise --memory-limit");
  }
  bytes_ = bytes;
}

}  // namespace runnel::data
