#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// Bytes in a row of shared buffers.
using Slices = std::vector<grpc::Slice>;

// These keep their argument's memory instead of copying it. The tensor is plain.
grpc::Slice SliceOf(Tensor tensor);
grpc::Slice SliceOf(std::string&& bytes);

Slices SlicesOf(const grpc::ByteBuffer& bytes);
size_t SizeOf(const Slices& slices);

inline std::string_view ViewOf(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

inline grpc::ByteBuffer BufferOf(const grpc::Slice& slice) { return {&slice, 1}; }

}  // namespace runnel
