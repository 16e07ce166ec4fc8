#include "graph/attr_key.h"

#include <bit>

#include "base/text.h"

namespace runnel {
namespace {

// Floats are written as their bits, since two that print alike may differ.
struct KeyWriter {
  std::string operator()(const AttrList& list) const {
    return Cat(Each(list.ints), Each(list.floats), Each(list.bools), Each(list.strings), Each(list.types),
               Each(list.shapes), Each(list.tensors), Each(list.functions));
  }
  std::string operator()(const std::string& text) const { return Cat(text.size(), ":", text); }
  std::string operator()(float value) const { return Cat(std::bit_cast<uint32_t>(value)); }
  std::string operator()(const Tensor& value) const {
    if (!IsPlain(value.dtype())) return Cat(value, FormatElements(value, value.elements()));
    return Cat(value, std::string_view(static_cast<const char*>(value.raw()), value.byte_size()));
  }
  std::string operator()(const FunctionAttr& function) const {
    std::string key = (*this)(function.name) + "(";
    if (function.attrs == nullptr) return key + ")";
    for (const auto& [name, value] : function.attrs->entries()) key += Cat(name, "=", AttrKey(value), ",");
    return key + ")";
  }
  std::string operator()(const AttrPlaceholder& placeholder) const { return (*this)(placeholder.name); }
  std::string operator()(const OpaqueAttr& opaque) const { return (*this)(opaque.serialized); }
  std::string operator()(const auto& value) const { return Cat(value); }

  template <class T>
  std::string Each(const std::vector<T>& values) const {
    std::string key;
    for (const T& value : values) key += (*this)(value) + ",";
    return key + ";";
  }
};

}  // namespace

std::string AttrKey(const Attr& attr) { return std::visit(KeyWriter(), attr); }

}  // namespace runnel
