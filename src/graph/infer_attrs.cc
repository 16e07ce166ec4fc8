#include "graph/infer_attrs.h"

#include <algorithm>

namespace runnel {

void InferAttrs(const Signature& signature, std::span<const DType> inputs, Attrs& attrs) {
  const int64_t lists = std::ranges::count_if(signature.inputs, [](const ArgSpec& arg) {
    return !arg.number_attr.empty() || !arg.type_list_attr.empty();
  });
  const int64_t length = std::max<int64_t>(std::ssize(inputs) + lists - std::ssize(signature.inputs), 0) /
                         std::max<int64_t>(lists, 1);
  const auto infer = [&](const std::string& name, const auto& value) {
    if (!name.empty() && !attrs.Has(name)) attrs.Set(name, value);
  };
  for (const ArgSpec& arg : signature.inputs) {
    infer(arg.number_attr, length);
    if (!arg.type_list_attr.empty())
      infer(arg.type_list_attr,
            AttrList{.types = {inputs.begin(), inputs.begin() + std::min(length, std::ssize(inputs))}});
    if (!inputs.empty()) infer(arg.type_attr, inputs[0]);
    inputs = inputs.subspan(std::min(ArgLength(arg, attrs), std::ssize(inputs)));
  }
  FillDefaults(signature, attrs);
}

}  // namespace runnel
