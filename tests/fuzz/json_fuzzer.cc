#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds{R"(0{"a": [1, {"b64": "AA=="}], "b": null, "c": -Infinity})"};
  for (const Tensor& tensor : SeedTensors()) {
    std::string json(1, static_cast<char>(tensor.dtype()));
    if (Capture([&] { AppendJsonTensor(json, tensor); }).ok()) seeds.push_back(json);
  }
  return seeds;
}

void Try(std::string_view input) {
  const auto dtype = static_cast<DType>(TakeChoice(input) % 24);
  if (dtype == DType::kInvalid) {
    // As a request is read: once in passing, and once whole.
    JsonDocument document{std::string(input)};
    document.ForEachMember([](std::string_view /*key*/, JsonValue& /*value*/) {});
    return document.Read([](JsonValue& whole) { whole.Skip(); });
  }
  std::string first;
  std::string second;
  AppendJsonTensor(first, TensorFromJson(input, dtype));
  Expect(Capture([&] { AppendJsonTensor(second, TensorFromJson(first, dtype)); }).ok(),
         "the copy can be read");
  Expect(first == second, "the copy is the same");
}

}  // namespace runnel::fuzz
