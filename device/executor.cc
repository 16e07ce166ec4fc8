#include "device/executor.h"

#include "device/kernels/kernels.h"

namespace runnel::device {
namespace {

bool IsAligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kAlignment == 0; }

// By Kernel.
constexpr void (*kKernels[])(Call&) = {ApplyUnary,
                                       ApplyBinary,
                                       CastToFloat,
                                       Reduce,
                                       FindBest,
                                       Softmax,
                                       LocalResponse,
                                       Convolve,
                                       Deconvolve,
                                       MatMul,
                                       Pool,
                                       Resize,
                                       CopyStrided,
                                       Pad,
                                       Concat,
                                       Gather,
                                       Quantize,
                                       Dequantize,
                                       Requantize,
                                       RequantizeChannels,
                                       UsedRange,
                                       ShrinkRange,
                                       ClampCodes,
                                       AddBiasCodes,
                                       ConcatCodes,
                                       PoolCodes,
                                       ConvolveCodes,
                                       ConvolvePackedCodes,
                                       ConvolveDepthwiseCodes};
static_assert(sizeof(kKernels) / sizeof(kKernels[0]) ==
              static_cast<uint32_t>(Kernel::kConvolveDepthwiseCodes) + 1);

}  // namespace

Fault Executor::Open(const void* image, uint32_t image_bytes, void* arena, uint32_t arena_bytes) {
  header_ = static_cast<const Header*>(image);
  if (!IsAligned(image) || image_bytes < sizeof(Header) || header_->magic != kImageMagic ||
      header_->image_bytes != image_bytes) {
    return Fault::kBadImage;
  }
  if (!IsAligned(arena) || arena_bytes < header_->arena_bytes) return Fault::kBadArena;
  image_ = static_cast<const uint8_t*>(image);
  arena_ = static_cast<uint8_t*>(arena);
  instructions_ = reinterpret_cast<const Instruction*>(header_ + 1);
  buffers_ = reinterpret_cast<const Buffer*>(instructions_ + header_->instruction_count);
  return Fault::kNone;
}

Fault Executor::Run(uint32_t& failed) const {
  for (failed = 0; failed < header_->instruction_count; ++failed) {
    if (const Fault fault = RunInstruction(failed); fault != Fault::kNone) return fault;
  }
  return Fault::kNone;
}

Fault Executor::RunInstruction(uint32_t index) const {
  const Instruction& instruction = instructions_[index];
  Call call{instruction, buffers_ + instruction.first_buffer, image_, arena_};
  kKernels[static_cast<uint32_t>(instruction.kernel)](call);
  return call.fault;
}

}  // namespace runnel::device
