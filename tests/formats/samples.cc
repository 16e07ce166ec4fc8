#include "samples.h"

#include <fstream>
#include <random>

#include "formats/tensor_bytes.h"

namespace runnel::test {

std::vector<Tensor> SampleTensors() {
  std::mt19937 random(1);
  std::vector<Tensor> tensors = {Strings({}, {"one"}), Strings({0}, {}),
                                 Strings({2, 2}, {"", {"a\0b", 3}, "\xff", std::string(300, 'x')})};
  for (int number = 1; number <= static_cast<int>(DType::kUInt4); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (!IsPlain(dtype)) continue;
    for (const Shape& shape : {Shape{}, Shape{3, 7}, Shape{2, 0}}) {
      Tensor& tensor = tensors.emplace_back(dtype, shape);
      auto* bytes = static_cast<uint8_t*>(tensor.mutable_raw());
      for (size_t i = 0; i < tensor.byte_size(); ++i) bytes[i] = random() % (dtype == DType::kBool ? 2 : 256);
    }
  }
  return tensors;
}

::testing::AssertionResult Identical(const Tensor& actual, const Tensor& expected) {
  if (!IsPlain(expected.dtype())) return TensorsMatch(actual, expected);
  if (actual.dtype() == expected.dtype() && actual.shape() == expected.shape() &&
      PlainBytes(actual) == PlainBytes(expected)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << ToString(actual) << " differs from " << ToString(expected);
}

void ForEachDamage(const std::string& bytes, int count,
                   const std::function<void(const std::string&)>& visit) {
  std::mt19937 random(2);
  for (int i = 0; i < count; ++i) {
    visit(bytes.substr(0, random() % bytes.size()));
    std::string changed = bytes;
    changed[random() % bytes.size()] ^= static_cast<char>(1 + random() % 255);
    visit(changed);
  }
}

void PutFile(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace runnel::test
