#pragma once

#include "device/image.h"

namespace runnel::device {

enum class Fault : uint32_t { kNone, kBadImage, kBadArena, kIndexOutOfRange, kBadRange };

// Runs an image in the caller's memory. It uses no heap, no C library and no exceptions.
//
// The image is trusted, as code is: make it with `runnel transfer --image`.
class Executor {
 public:
  // Both must be aligned to kAlignment, and outlive the executor. Call nothing else unless this gives kNone.
  Fault Open(const void* image, uint32_t image_bytes, void* arena, uint32_t arena_bytes);

  const Header& header() const { return *header_; }
  const Buffer& input(uint32_t index) const { return buffers_[index]; }
  const Buffer& output(uint32_t index) const { return buffers_[header_->input_count + index]; }

  // A step overwrites its inputs, so fill them before each. Filling them overwrites the last outputs.
  void* InputData(uint32_t index) const { return arena_ + input(index).offset; }
  const void* OutputData(uint32_t index) const { return Data(output(index)); }

  // On a fault, `failed` is set to the instruction's number.
  Fault Run(uint32_t& failed) const;

  // For looking at a step as it goes.
  Fault RunInstruction(uint32_t index) const;
  const void* Data(const Buffer& buffer) const {
    return (buffer.is_constant ? image_ : arena_) + buffer.offset;
  }

 private:
  const uint8_t* image_ = nullptr;
  uint8_t* arena_ = nullptr;
  const Header* header_ = nullptr;
  const Instruction* instructions_ = nullptr;
  const Buffer* buffers_ = nullptr;
};

}  // namespace runnel::device
