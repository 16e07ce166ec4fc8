#include "formats/varint.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

namespace runnel {

constexpr size_t kLongestVarint = 10;

void AppendVarint(std::string& bytes, uint64_t value) {
  uint8_t encoded[kLongestVarint];
  bytes.append(encoded, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, encoded));
}

uint64_t TakeVarint(std::string_view& bytes) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(std::min(bytes.size(), kLongestVarint)));
  uint64_t value = 0;
  Require(input.ReadVarint64(&value), "a length is cut short or too long");
  bytes.remove_prefix(input.CurrentPosition());
  return value;
}

}  // namespace runnel
