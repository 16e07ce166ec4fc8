#include "formats/xla_dimensions.h"

#include "formats/varint.h"

namespace runnel {

XlaDimensions::XlaDimensions(std::string_view serialized) {
  constexpr uint64_t kPacked = 2;
  while (!serialized.empty()) {
    const uint64_t tag = TakeVarint(serialized);
    std::vector<int64_t>& axes = fields_[tag / 8];
    Require(tag % 8 == 0 || tag % 8 == kPacked, "dimension_numbers is no message of axes");
    if (tag % 8 == 0) {
      axes.push_back(static_cast<int64_t>(TakeVarint(serialized)));
      continue;
    }
    for (std::string_view list = TakeBytes(serialized, TakeVarint(serialized)); !list.empty();)
      axes.push_back(static_cast<int64_t>(TakeVarint(list)));
  }
}

std::string XlaDimensions::Serialize() const {
  std::string bytes;
  for (const auto& [field, axes] : fields_) {
    for (const int64_t axis : axes) {
      AppendVarint(bytes, field * 8);
      AppendVarint(bytes, axis);
    }
  }
  return bytes;
}

std::vector<int64_t> XlaDimensions::Axes(int field) const {
  const auto found = fields_.find(field);
  return found != fields_.end() ? found->second : std::vector<int64_t>();
}

int64_t XlaDimensions::Axis(int field) const {
  const std::vector<int64_t> axes = Axes(field);
  return axes.empty() ? 0 : axes.back();
}

std::vector<int64_t> XlaDimensions::Joined(std::initializer_list<Convolution> fields) const {
  std::vector<int64_t> order;
  for (const Convolution field : fields) {
    const bool is_list = field == kInputSpace || field == kFilterSpace || field == kOutputSpace;
    for (const int64_t axis : is_list ? Axes(field) : std::vector{Axis(field)}) order.push_back(axis);
  }
  return order;
}

}  // namespace runnel
