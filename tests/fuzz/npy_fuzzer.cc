#include <absl/strings/str_replace.h>

#include "base/files.h"
#include "formats/npy.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const Tensor& tensor : SeedTensors()) {
    if (!IsPlain(tensor.dtype()) && tensor.dtype() != DType::kString) continue;
    WriteNpy(ScratchPath("seed.npy"), tensor);
    const std::string bytes = ReadFile(ScratchPath("seed.npy"));
    seeds.push_back(bytes);
    seeds.push_back(absl::StrReplaceAll(bytes, {{"False", "True "}, {"'<", "'>"}}));
  }
  WriteNpy(ScratchPath("seed.npy"), Tensor::Vector<int32_t>({'a', 0xe9, 0x1f600}));
  seeds.push_back(absl::StrReplaceAll(ReadFile(ScratchPath("seed.npy")), {{"<i4", "<U1"}}));
  return seeds;
}

void Try(std::string_view input) {
  const Tensor tensor = ReadNpy(PutFile("input.npy", input));
  WriteNpy(ScratchPath("copy.npy"), tensor);
  ExpectCopy([] { return ReadNpy(ScratchPath("copy.npy")); }, tensor);
}

}  // namespace runnel::fuzz
