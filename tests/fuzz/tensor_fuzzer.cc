#include "formats/tensor_bytes.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const Tensor& tensor : SeedTensors()) {
    seeds.push_back(SerializeTensor(tensor));
    seeds.push_back(SerializeStoredTensor(tensor));
  }
  return seeds;
}

void Try(std::string_view input) {
  const Tensor tensor = ParseTensor(input);
  Expect(!ToString(tensor).empty(), "a tensor has a description");
  const std::string bytes = SerializeTensor(tensor);
  ExpectCopy([&] { return ParseTensor(bytes); }, tensor);
}

}  // namespace runnel::fuzz
