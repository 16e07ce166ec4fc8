#include "device/kernels/ranges.h"

namespace runnel::device {
namespace {

void Narrow(const Call& c, const CodeRange& to) {
  const SumRange from = SumRange::Of(c, 1);
  for (uint32_t i = 0, count = c.out().elements(); i < count; ++i)
    c.Write<uint8_t>()[i] = to.Code(from.Value(c.Read<int32_t>(0)[i]));
  WriteRange(c, to.min, to.max);
}

// From the least value, or zero if that is lower, to the greatest.
CodeRange FindUsedRange(const Call& c) {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;
  for (uint32_t i = 0, count = c.in(0).elements(); i < count; ++i) {
    const int32_t sum = c.Read<int32_t>(0)[i];
    least = sum < least ? sum : least;
    greatest = sum > greatest ? sum : greatest;
  }
  const SumRange range = SumRange::Of(c, 1);
  return {Min(0, range.Value(least)), range.Value(greatest)};
}

}  // namespace

// The range grows to hold zero, and to a hundredth of its larger end or of one.
void Quantize(Call& c) {
  const CodeRange given = CodeRange::Of(c, 1);
  if (given.max < given.min) c.fault = Fault::kBadRange;
  const float min = Min(0, given.min);
  const float margin = Max(1, Max(Abs(given.min), Abs(given.max))) * 0.01F;
  const CodeRange range(min, Max(0, Max(given.max, min + margin)));
  for (uint32_t i = 0, count = c.out().elements(); i < count; ++i)
    c.Write<uint8_t>()[i] = range.Code(c.Read(0)[i]);
  WriteRange(c, range.min, range.max);
}

void Dequantize(Call& c) {
  const CodeRange codes = CodeRange::Of(c, 1);
  const SumRange sums = SumRange::Of(c, 1);
  const bool is_wide = c.in(0).element_bytes == 4;
  for (uint32_t i = 0, count = c.out().elements(); i < count; ++i)
    c.Write()[i] = is_wide ? sums.Value(c.Read<int32_t>(0)[i]) : codes.Value(c.Read<uint8_t>(0)[i]);
}

void Requantize(Call& c) {
  const CodeRange wanted = CodeRange::Of(c, 3);
  if (!(wanted.min <= 0 && wanted.max >= wanted.min)) c.fault = Fault::kBadRange;
  Narrow(c, wanted);
}

// After Requantize's inputs come a scale and a bias for each channel.
void RequantizeChannels(Call& c) {
  const SumRange from = SumRange::Of(c, 1);
  const CodeRange to = CodeRange::Of(c, 3);
  const int32_t depth = c.out().dims[3];
  const float* scales = c.Read(5);
  const float* biases = c.Read(6);
  for (uint32_t first = 0, count = c.out().elements(); first < count; first += depth) {
    const int32_t* x = c.Read<int32_t>(0) + first;
    uint8_t* y = c.Write<uint8_t>() + first;
    for (int32_t i = 0; i < depth; ++i) y[i] = to.Code(from.Value(x[i]) * scales[i] + biases[i]);
  }
  WriteRange(c, to.min, to.max);
}

void UsedRange(Call& c) {
  const CodeRange range = FindUsedRange(c);
  *c.Write(0) = range.min;
  *c.Write(1) = range.max;
}

void ShrinkRange(Call& c) { Narrow(c, FindUsedRange(c)); }

// A given ceiling comes before the range.
void ClampCodes(Call& c) {
  const CodeRange range = CodeRange::Of(c, c.instruction.input_count - 2);
  const auto ceiling = c.variant<Ceiling>();
  const uint8_t low = range.Code(0);
  const uint8_t high =
      ceiling == Ceiling::kNone ? 255 : range.Code(ceiling == Ceiling::kSix ? 6 : *c.Read(1));
  for (uint32_t i = 0, count = c.out().elements(); i < count; ++i) {
    const uint8_t code = c.Read<uint8_t>(0)[i];
    c.Write<uint8_t>()[i] = code > high ? high : code > low ? code : low;
  }
}

// The sums' range leaves 17 bits above the larger operand.
void AddBiasCodes(Call& c) {
  const CodeRange values = CodeRange::Of(c, 2);
  const CodeRange biases = CodeRange::Of(c, 4);
  const float largest = Max(Max(values.max, -values.min), Max(biases.max, -biases.min));
  const float density = largest == 0 ? 0 : 0x1p14F / largest;
  const int32_t depth = c.out().dims[3];
  for (uint32_t first = 0, count = c.out().elements(); first < count; first += depth) {
    for (int32_t i = 0; i < depth; ++i) {
      c.Write<int32_t>()[first + i] = ToSum(Round(values.Value(c.Read<uint8_t>(0)[first + i]) * density) +
                                            Round(biases.Value(c.Read<uint8_t>(1)[i]) * density));
    }
  }
  WriteRange(c, -largest * 0x1p17F, largest * 0x1p17F);
}

// After the axis come the parts, their minima and their maxima.
void ConcatCodes(Call& c) {
  uint32_t parts = 0;
  while (3 * parts + 1 < c.instruction.input_count) ++parts;
  const auto range_of = [&](uint32_t part) {
    return CodeRange(*c.Read(parts + part), *c.Read(2 * parts + part));
  };
  CodeRange joint(0, -kInfinity);
  for (uint32_t part = 1; part <= parts; ++part)
    joint = {Min(joint.min, range_of(part).min), Max(joint.max, range_of(part).max)};
  WriteRange(c, joint.min, joint.max);
  if (c.out().elements() == 0) return;

  const int32_t axis = c.instruction.axis;
  uint8_t* y = c.Write<uint8_t>();
  for (uint32_t outer = 0, count = c.out().Product(0, axis); outer < count; ++outer) {
    for (uint32_t part = 1; part <= parts; ++part) {
      const CodeRange own = range_of(part);
      const uint32_t run = c.in(part).Product(axis, 4);
      for (uint32_t i = 0; i < run; ++i) *y++ = joint.Code(own.Value(c.Read<uint8_t>(part)[outer * run + i]));
    }
  }
}

}  // namespace runnel::device
