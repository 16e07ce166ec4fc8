#include "ops/data/state.h"

#include "base/hash.h"

namespace runnel::data {

State::State(Element flat) : tensors_(std::move(flat)) {
  Check(!tensors_.empty() && tensors_[0].dtype() == DType::kInt64);
  numbers_ = tensors_[0].ToInts();
}

Element State::Flatten() {
  tensors_[0] = Tensor::Vector(numbers_);
  return std::move(tensors_);
}

State& State::Of(std::string_view kind) {
  uint64_t tag = WireHash(kind);
  Field(tag);
  if (tag == WireHash(kind)) return *this;
  throw FailedPrecondition("the checkpoint is of another pipeline, with no ", kind,
                           " in this place; restore it into the dataset that it was saved from");
}

State& State::MaybeInput(IteratorPtr& input, const Opener& open) {
  bool exists = input != nullptr;
  Field(exists);
  if (!exists) {
    input.reset();
    return *this;
  }
  if (!input && open) input = open();
  Check(input != nullptr);
  input->Transfer(*this);
  return *this;
}

void State::Check(bool is_sound) {
  if (is_sound) return;
  throw FailedPrecondition(
      "the checkpoint does not fit the iterator; restore it into the dataset that it was saved from");
}

void State::Number(int64_t& number) {
  if (!is_restoring()) return numbers_.push_back(number);
  Check(next_number_ < numbers_.size());
  number = numbers_[next_number_++];
}

size_t State::Count(size_t count) {
  Field(count);
  Check(!is_restoring() || count <= numbers_.size() - next_number_);
  return count;
}

void State::Field(Tensor& tensor) {
  bool has_value = tensor.has_value();
  Field(has_value);
  if (!is_restoring()) {
    if (has_value) tensors_.push_back(tensor);
    return;
  }
  Check(!has_value || next_tensor_ < tensors_.size());
  tensor = has_value ? std::move(tensors_[next_tensor_++]) : Tensor();
}

void State::Field(std::string& text) {
  Tensor tensor = Tensor::Scalar(text);
  Field(tensor);
  text = tensor.scalar<std::string>();
}

void State::Field(Status& status) {
  Code code = status.code();
  Field(code);
  if (code == Code::kOk) return;
  std::string message(status.message());
  Field(message);
  if (is_restoring()) status = Status(code, message);
}

Outcome Save(Iterator& iterator, Pump& pump) {
  State state(pump);
  if (Status status = Capture([&] { iterator.Transfer(state); }); !status.ok())
    return {Pull::kElement, std::move(status)};
  return state.is_postponed() ? Outcome{Pull::kPending} : Outcome{Pull::kElement, {}, state.Flatten()};
}

void Restore(Iterator& iterator, Element flat) {
  State state(std::move(flat));
  iterator.Transfer(state);
}

}  // namespace runnel::data
