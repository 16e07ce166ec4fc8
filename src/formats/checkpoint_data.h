#pragma once

#include <cstdint>
#include <string_view>

#include "base/file_system.h"
#include "tensor/tensor.h"

namespace runnel {

// How one tensor lies in a checkpoint's data file.

struct StoredBytes {
  int64_t offset = 0;
  int64_t size = 0;
  uint32_t checksum = 0;  // A masked CRC32C, as the index holds it.
};

// `offset` is the size of the file so far.
StoredBytes AppendStoredTensor(const Tensor& tensor, FileWriter& file, int64_t offset);

// Throws INVALID_ARGUMENT if the bytes are damaged or missing.
Tensor ReadStoredTensor(DType dtype, const Shape& shape, const FileReader& file, const StoredBytes& place);

}  // namespace runnel
