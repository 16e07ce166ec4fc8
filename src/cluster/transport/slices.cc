#include "cluster/transport/slices.h"

namespace runnel {

grpc::Slice SliceOf(Tensor tensor) {
  if (tensor.is_inline()) return {tensor.raw(), tensor.byte_size()};
  auto* owner = new Tensor(std::move(tensor));
  return {owner->mutable_raw(), owner->byte_size(), [](void* held) { delete static_cast<Tensor*>(held); },
          owner};
}

grpc::Slice SliceOf(std::string&& bytes) {
  auto* owner = new std::string(std::move(bytes));
  return {owner->data(), owner->size(), [](void* held) { delete static_cast<std::string*>(held); }, owner};
}

Slices SlicesOf(const grpc::ByteBuffer& bytes) {
  Slices slices;
  // It fails only for a buffer that holds nothing.
  static_cast<void>(bytes.Dump(&slices));
  return slices;
}

size_t SizeOf(const Slices& slices) {
  size_t size = 0;
  for (const grpc::Slice& slice : slices) size += slice.size();
  return size;
}

}  // namespace runnel
