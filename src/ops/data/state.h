#pragma once

#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "ops/data/iterator.h"

namespace runnel::data {

// Where a chain of iterators stands, on its way to or from a checkpoint. An iterator names its fields once,
// in Transfer, and the state either reads or writes them.
class State {
 public:
  // To save the iterators that `pump` pulls.
  explicit State(Pump& pump) : pump_(&pump) {}
  // To restore from what Flatten gave.
  explicit State(Element flat);

  bool is_restoring() const { return pump_ == nullptr; }
  Pump& pump() const { return *pump_; }
  Element Flatten();

  // Says that work is under way, and that the pump will be woken to save again.
  void Postpone() { is_postponed_ = true; }
  bool is_postponed() const { return is_postponed_; }

  // Begins an iterator's fields. Stored checkpoints hold `kind`, and the order of the fields.
  State& Of(std::string_view kind);
  // Numbers, enums, text, tensors, types with a Transfer of their own, and containers of these.
  template <class... Fields>
  State& Keep(Fields&... fields) {
    (Field(fields), ...);
    return *this;
  }
  State& Input(const IteratorPtr& input) { return Keep(*input); }
  // One that may be null. `open` is needed only if it may be null in a new iterator and not in a saved one.
  State& MaybeInput(IteratorPtr& input, const Opener& open = nullptr);
  // For restored values that would lead out of bounds.
  static void Check(bool is_sound);

 private:
  void Number(int64_t& number);
  // A count of things that each hold a number.
  size_t Count(size_t count);
  void Field(Tensor& tensor);
  void Field(std::string& text);
  void Field(Status& status);
  void Field(Outcome& outcome) { Keep(outcome.pull, outcome.status, outcome.element); }

  template <class T>
  void Field(std::optional<T>& value) {
    bool has_value = value.has_value();
    Field(has_value);
    if (is_restoring()) value = has_value ? std::optional<T>(std::in_place) : std::nullopt;
    if (has_value) Field(*value);
  }

  template <class Key, class Value>
  void Field(std::map<Key, Value>& map) {
    std::vector<Key> keys;
    keys.reserve(map.size());
    for (const auto& entry : map) keys.push_back(entry.first);
    Field(keys);
    for (const Key& key : keys) Field(map[key]);
  }

  template <class T>
  void Field(T& value) {
    if constexpr (std::integral<T> || std::is_enum_v<T>) {
      auto number = static_cast<int64_t>(value);
      Number(number);
      value = static_cast<T>(number);
    } else if constexpr (requires { value.Transfer(*this); }) {
      value.Transfer(*this);
    } else {
      value.resize(Count(value.size()));
      for (auto& item : value) Field(item);
    }
  }

  Pump* pump_ = nullptr;
  bool is_postponed_ = false;
  std::vector<int64_t> numbers_;
  // The first stands for the numbers.
  Element tensors_{Tensor()};
  size_t next_number_ = 0;
  size_t next_tensor_ = 1;
};

// The flat state of one iterator, or kPending, or the reason why it cannot be saved.
Outcome Save(Iterator& iterator, Pump& pump);
void Restore(Iterator& iterator, Element flat);

}  // namespace runnel::data
