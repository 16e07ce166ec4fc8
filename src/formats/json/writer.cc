#include "formats/json/writer.h"

#include <absl/strings/escaping.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/float_mode.h"
#include "base/memory_limit.h"
#include "formats/json/element_type.h"

namespace runnel {
namespace {

template <class T>
void AppendScalar(std::string& json, const T& value, Base64 base64) {
  if constexpr (std::is_same_v<T, std::string>) {
    const bool is_text = base64 == Base64::kUnlessUtf8 && simdjson::validate_utf8(value);
    json += is_text ? JsonText(value) : Cat("{\"b64\":\"", absl::Base64Escape(value), "\"}");
  } else if constexpr (std::is_same_v<T, bool>) {
    json += value ? "true" : "false";
  } else if constexpr (kIsFloat16<T>) {
    AppendScalar<float>(json, value, base64);
  } else if (std::is_floating_point_v<T> && !std::isfinite(value)) {
    json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  } else {
    std::array<char, 32> digits;
    char* const end = std::to_chars(digits.begin(), digits.end(), value).ptr;
    json.append(digits.begin(), end);
    // Clients tell a list's type from its tokens.
    if (std::is_floating_point_v<T> &&
        std::none_of(digits.begin(), end, [](char c) { return c == '.' || c == 'e'; }))
      json += ".0";
  }
}

// Moves `next` past the elements that it writes.
template <class T>
void AppendNested(std::string& json, std::span<const int64_t> dims, const T*& next, Base64 base64) {
  if (dims.empty()) return AppendScalar(json, *next++, base64);
  json += '[';
  for (int64_t index = 0; index < dims[0]; ++index) {
    if (index > 0) json += ',';
    AppendNested(json, dims.subspan(1), next, base64);
  }
  json += ']';
}

void AppendPart(std::string& json, const Tensor& tensor, int64_t first, Shape shape, Base64 base64) {
  const DType type = JsonElementType(tensor.dtype());
  if (HasTwoParts(tensor.dtype())) {
    first *= 2;
    shape.Append(2);
  }
  // A tensor with no elements can still stand for any number of brackets.
  double lists = 1;
  for (int axis = 0; axis < shape.rank() && shape[axis] > 0; ++axis)
    lists *= static_cast<double>(shape[axis]);
  CheckRoomFor(static_cast<double>(json.size()) + 3 * lists);
  const FloatMode keeps_subnormals(FloatMode::kStandard);
  Dispatch<JsonTypes>(type, [&]<class T>() {
    const T* next = static_cast<const T*>(tensor.raw()) + first;
    AppendNested(json, shape.dims(), next, base64);
  });
}

}  // namespace

std::string JsonText(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void AppendJsonTensor(std::string& json, const Tensor& tensor, Base64 base64) {
  AppendPart(json, tensor, 0, tensor.shape(), base64);
}

void AppendJsonRow(std::string& json, const Tensor& tensor, int64_t row, Base64 base64) {
  const Shape shape = tensor.shape().Sub(1, tensor.rank());
  AppendPart(json, tensor, row * shape.elements(), shape, base64);
}

}  // namespace runnel
