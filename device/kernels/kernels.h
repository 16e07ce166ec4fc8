#pragma once

#include "device/executor.h"

namespace runnel::device {

// One instruction's operands. The host has checked their shapes and dtypes.
struct Call {
  const Buffer& in(uint32_t index) const { return buffers[index]; }
  const Buffer& out(uint32_t index = 0) const { return buffers[instruction.input_count + index]; }

  template <class T = float>
  const T* Read(uint32_t index) const {
    return reinterpret_cast<const T*>((in(index).is_constant ? image : arena) + in(index).offset);
  }
  template <class T = float>
  T* Write(uint32_t index = 0) const {
    return reinterpret_cast<T*>(arena + out(index).offset);
  }
  template <class Variant>
  Variant variant() const {
    return static_cast<Variant>(instruction.variant);
  }

  const Instruction& instruction;
  const Buffer* buffers;
  const uint8_t* image;
  uint8_t* arena;
  Fault fault = Fault::kNone;
};

// Calls visit(i, j, k) for each row of the last axis, in order.
template <class Visit>
void ForEachRow(const Buffer& buffer, const Visit& visit) {
  if (buffer.elements() == 0) return;
  for (int32_t i = 0; i < buffer.dims[0]; ++i) {
    for (int32_t j = 0; j < buffer.dims[1]; ++j) {
      for (int32_t k = 0; k < buffer.dims[2]; ++k) visit(i, j, k);
    }
  }
}

// The distance in elements along each axis, which is zero where the buffer is broadcast.
struct Steps {
  explicit Steps(const Buffer& buffer) {
    for (int axis = 0; axis < 4; ++axis) of[axis] = buffer.dims[axis] == 1 ? 0 : buffer.Product(axis + 1, 4);
  }
  uint32_t Row(int32_t i, int32_t j, int32_t k) const { return i * of[0] + j * of[1] + k * of[2]; }

  uint32_t of[4];
};

// elementwise.cc. The first two may work in place.
void ApplyUnary(Call& c);
void ApplyBinary(Call& c);
void CastToFloat(Call& c);

// reductions.cc
void Reduce(Call& c);
void FindBest(Call& c);
void Softmax(Call& c);
void LocalResponse(Call& c);

// products.cc
void Convolve(Call& c);
void Deconvolve(Call& c);
void MatMul(Call& c);

// images.cc
void Pool(Call& c);
void PoolCodes(Call& c);
void Resize(Call& c);

// movement.cc
void CopyStrided(Call& c);
void Pad(Call& c);
void Concat(Call& c);
void Gather(Call& c);

// codes.cc. Their operands are those of TensorFlow's ops.
void Quantize(Call& c);
void Dequantize(Call& c);
void Requantize(Call& c);
void RequantizeChannels(Call& c);
void UsedRange(Call& c);
void ShrinkRange(Call& c);
void ClampCodes(Call& c);
void AddBiasCodes(Call& c);
void ConcatCodes(Call& c);

// code_products.cc. The first is the scalar reference for the others.
void ConvolveCodes(Call& c);
void ConvolvePackedCodes(Call& c);
void ConvolveDepthwiseCodes(Call& c);

}  // namespace runnel::device
