#pragma once

#include <vector>

#include "runtime/kernel.h"
#include "tensor/handles.h"

namespace runnel {

// The variant values that hold other tensors.

struct TensorList : VariantValue {
  static constexpr std::string_view kTypeName = "tensorflow::TensorList";
  static Variant Decode(const EncodedVariant& encoded);

  EncodedVariant Encode() const override;
  Variant ZerosLike() const override;
  Variant Plus(const VariantValue& other) const override;

  DType dtype = DType::kInvalid;
  PartialShape element_shape;
  int64_t max_size = -1;  // Negative for no limit.
  // One with no value was never set.
  std::vector<Tensor> elements;
};

struct Optional : VariantValue {
  static constexpr std::string_view kTypeName = "tensorflow::data::Optional";
  static Variant Decode(const EncodedVariant& encoded);

  EncodedVariant Encode() const override;
  Variant ZerosLike() const override;
  Variant Plus(const VariantValue& other) const override;

  bool has_value = false;
  std::vector<Tensor> components;
};

// Throws INVALID_ARGUMENT unless `value` is a T.
template <class T>
const T& VariantAs(const VariantValue* value) {
  const auto* typed = dynamic_cast<const T*>(value);
  Require(typed != nullptr, "expected a variant that holds a ", T::kTypeName, ", but it holds ",
          value == nullptr ? "nothing" : "another type");
  return *typed;
}

// The first input as the first output, to be changed: it is copied if anything else can see it.
template <class T>
T& VariantToChange(KernelContext& c) {
  Tensor handle = c.TakeInput(0);
  const T& value = VariantAs<T>(handle.scalar<Variant>().get());
  if (!handle.IsExclusive() || handle.scalar<Variant>().use_count() > 1) {
    handle = Tensor::Scalar<Variant>(std::make_shared<T>(value));
  }
  return static_cast<T&>(*c.SetOutput(0, std::move(handle)).scalar<Variant>());
}

}  // namespace runnel
