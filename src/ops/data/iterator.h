#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "ops/data/pump.h"

namespace runnel::data {

// One tensor for each component.
using Element = std::vector<Tensor>;

enum class Pull : uint8_t {
  kElement,
  kEnd,
  // Ask again when the pump is woken, or when it has a new caller. Nothing is lost meanwhile.
  kPending,
};

// How deep datasets and iterators may nest, which bounds the stack.
inline constexpr int kMaxNesting = 1000;

class State;

// One pass over a dataset. It never blocks, and the same pump pulls it all its life.
class Iterator {
 public:
  virtual ~Iterator() = default;

  // `out` means something only after kElement. An error takes the place of one element: the next call goes on
  // after it.
  Pull Next(Pump& pump, Element& out);
  // Saves where it stands, between two calls of Next, or restores that into an iterator that is new.
  virtual void Transfer(State& state) = 0;

 private:
  virtual Pull Advance(Pump& pump, Element& out) = 0;
};

using IteratorPtr = std::unique_ptr<Iterator>;
using Opener = std::function<IteratorPtr()>;

// An iterator that has no place to go back to. `what` is the subject of the error.
class UnsavableIterator : public Iterator {
 public:
  explicit UnsavableIterator(std::string_view what) : what_(what) {}
  void Transfer(State& state) final;

 private:
  std::string_view what_;
};

// What one call of Next gave, to be handed on later. An error counts as kElement.
struct Outcome {
  static Outcome Of(Iterator& iterator, Pump& pump);
  Pull HandOver(Element& out);

  Pull pull = Pull::kElement;
  Status status;
  Element element;
};

// With what holding it costs.
size_t ByteSize(const Element& element);

// Counts what a buffer holds, so that one that would fill the machine fails first.
class BufferBudget {
 public:
  explicit BufferBudget(std::string_view buffer) : buffer_(buffer) {}

  // Throws RESOURCE_EXHAUSTED, also if `still_to_come` more elements could not fit however small they are.
  void Add(const Element& element, int64_t still_to_come = 0);
  void Remove(const Element& element) { bytes_ -= ByteSize(element); }
  void Reset() { bytes_ = 0; }

 private:
  std::string_view buffer_;
  size_t bytes_ = 0;
};

}  // namespace runnel::data
