// These move elements of any size.
#include "device/kernels/kernels.h"

namespace runnel::device {
namespace {

uint8_t* Append(uint8_t* to, const uint8_t* from, uint32_t bytes) {
  __builtin_memcpy(to, from, bytes);
  return to + bytes;
}

// The input position that a padded one repeats, or -1 for the constant.
int32_t Unpad(const Call& c, int axis, int32_t position) {
  const int32_t size = c.in(0).dims[axis];
  const int32_t inside = position - c.instruction.before[axis];
  if (inside >= 0 && inside < size) return inside;
  if (c.variant<Border>() == Border::kConstant) return -1;
  const int32_t repeats_edge = c.variant<Border>() == Border::kSymmetric ? 1 : 0;
  return inside < 0 ? -inside - repeats_edge : size - 2 + repeats_edge - (inside - size);
}

}  // namespace

void CopyStrided(Call& c) {
  const View& view = c.instruction.view;
  const uint32_t size = c.out().element_bytes;
  const int32_t run = view.steps[3] == 1 ? c.out().dims[3] : 1;
  uint8_t* y = c.Write<uint8_t>();
  ForEachRow(c.out(), [&](int32_t i, int32_t j, int32_t k) {
    const int32_t row = view.first + i * view.steps[0] + j * view.steps[1] + k * view.steps[2];
    for (int32_t l = 0; l < c.out().dims[3]; l += run)
      y = Append(y, c.Read<uint8_t>(0) + (row + l * view.steps[3]) * size, run * size);
  });
}

// The third input is the constant, for that kind of border.
void Pad(Call& c) {
  const Steps steps(c.in(0));
  const uint32_t size = c.out().element_bytes;
  uint8_t* y = c.Write<uint8_t>();
  ForEachRow(c.out(), [&](int32_t i, int32_t j, int32_t k) {
    const int32_t from[3] = {Unpad(c, 0, i), Unpad(c, 1, j), Unpad(c, 2, k)};
    for (int32_t l = 0; l < c.out().dims[3];) {
      const int32_t last = Unpad(c, 3, l);
      const bool is_constant = from[0] < 0 || from[1] < 0 || from[2] < 0 || last < 0;
      const int32_t run = !is_constant && l == c.instruction.before[3] ? c.in(0).dims[3] : 1;
      y = Append(y,
                 is_constant ? c.Read<uint8_t>(2)
                             : c.Read<uint8_t>(0) + (steps.Row(from[0], from[1], from[2]) + last) * size,
                 run * size);
      l += run;
    }
  });
}

// The first input is the axis.
void Concat(Call& c) {
  const int32_t axis = c.instruction.axis;
  uint8_t* y = c.Write<uint8_t>();
  if (c.out().elements() == 0) return;
  for (uint32_t outer = 0, count = c.out().Product(0, axis); outer < count; ++outer) {
    for (uint32_t part = 1; part < c.instruction.input_count; ++part) {
      const uint32_t bytes = c.in(part).Product(axis, 4) * c.out().element_bytes;
      y = Append(y, c.Read<uint8_t>(part) + outer * bytes, bytes);
    }
  }
}

void Gather(Call& c) {
  const int32_t axis = c.instruction.axis;
  const int32_t limit = c.in(0).dims[axis];
  const uint32_t bytes = c.in(0).Product(axis + 1, 4) * c.out().element_bytes;
  uint8_t* y = c.Write<uint8_t>();
  if (c.out().elements() == 0) return;
  for (uint32_t outer = 0, count = c.in(0).Product(0, axis); outer < count; ++outer) {
    for (uint32_t i = 0; i < c.in(1).elements(); ++i) {
      const int64_t index = c.in(1).element_bytes == 4 ? c.Read<int32_t>(1)[i] : c.Read<int64_t>(1)[i];
      if (index < 0 || index >= limit) {
        c.fault = Fault::kIndexOutOfRange;
        return;
      }
      y = Append(y, c.Read<uint8_t>(0) + (outer * limit + static_cast<uint32_t>(index)) * bytes, bytes);
    }
  }
}

}  // namespace runnel::device
