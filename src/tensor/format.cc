#include <absl/strings/escaping.h>

#include <charconv>

#include "base/memory_limit.h"
#include "base/text.h"
#include "tensor/complex.h"
#include "tensor/handles.h"
#include "tensor/narrow.h"
#include "tensor/tensor.h"

namespace runnel {
namespace {

// The shortest text that reads back as the same number.
template <class T>
std::string FormatNumber(T value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), value).ptr};
}

template <class T>
std::string FormatElement(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return Cat("\"", absl::Utf8SafeCEscape(value), "\"");
  } else if constexpr (std::is_same_v<T, ResourceHandle>) {
    return Cat("<resource ", value.container, "/", value.name, ">");
  } else if constexpr (std::is_same_v<T, Variant>) {
    return "<variant>";
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (kIsComplex<T>) {
    return Cat("(", FormatNumber(value.real()), ",", FormatNumber(value.imag()), ")");
  } else if constexpr (kIsFloat16<T>) {
    return FormatNumber(static_cast<float>(value));
  } else {
    return FormatNumber(value);
  }
}

void AppendAxis(const Tensor& tensor, int axis, int64_t limit, int64_t& next, std::string& text) {
  if (axis == tensor.rank() && IsNarrow(tensor.dtype())) {
    const uint8_t bits = static_cast<const uint8_t*>(tensor.raw())[next++];
    return AppendWithinLimit(text, FormatNumber(NarrowToFloat(tensor.dtype(), bits)));
  }
  if (axis == tensor.rank()) {
    using Printable = Join<Join<NumericTypes, ObjectTypes>, Types<bool>>;
    const std::string element = Dispatch<Printable>(CodeDType(tensor.dtype()), [&]<class T>() {
      return FormatElement(static_cast<const T*>(tensor.raw())[next++]);
    });
    return AppendWithinLimit(text, element);
  }
  text += '[';
  for (int64_t index = 0; index < tensor.dim(axis); ++index) {
    if (index > 0) text += ' ';
    if (next >= limit) {
      text += "...";
      break;
    }
    AppendAxis(tensor, axis + 1, limit, next, text);
  }
  text += ']';
}

}  // namespace

std::string FormatElements(const Tensor& tensor, int64_t limit) {
  if (tensor.elements() == 0) return "[]";
  std::string text;
  int64_t next = 0;
  AppendAxis(tensor, 0, limit, next, text);
  return text;
}

}  // namespace runnel
