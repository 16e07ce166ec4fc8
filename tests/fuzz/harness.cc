#include "fuzz/harness.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>

#include "base/allocator.h"
#include "base/hash.h"
#include "base/memory_limit.h"
#include "formats/tensor_bytes.h"

namespace runnel {

// These take the place of the program's allocator, whose recycled blocks would hide overruns.
void* AllocateBlock(size_t bytes) {
  if (bytes > MemoryLimit()) throw ResourceExhausted("there is no room for ", bytes, " bytes");
  return operator new (bytes, std::align_val_t{64});
}

void FreeBlock(void* block, size_t /*bytes*/) { operator delete (block, std::align_val_t{64}); }

namespace fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() / Cat("runnel-fuzz-", RandomId());
};

}  // namespace

std::string ScratchPath(std::string_view name) {
  static const ScratchFolder folder;
  return folder.path / name;
}

std::string PutFile(std::string_view name, std::string_view bytes) {
  std::string path = ScratchPath(name);
  // Some file systems flush a file that is truncated and written again.
  std::filesystem::remove(path);
  Expect((std::ofstream(path, std::ios::binary) << bytes).flush().good(), "the scratch folder has room");
  return path;
}

std::vector<Tensor> SeedTensors() {
  const Tensor numbers = Tensor::Vector<int32_t>({1, 2, 3, 4, 5, 6}).Reshaped({2, 3});
  ResourceHandle handle{.device = "/cpu:0", .container = "c", .name = "n"};
  handle.contents.push_back({DType::kFloat, {}});
  return {numbers,
          Tensor::Scalar(1.5F),
          Tensor::Zeros(DType::kBool, {3}),
          Tensor::Zeros(DType::kHalf, {2, 0}),
          Tensor::Zeros(DType::kComplex64, {2}),
          Tensor::Vector<std::string>({"", "text"}),
          Tensor::Scalar(DecodeVariant({"fuzz.Box", "label", {numbers}})),
          Tensor::Scalar(std::move(handle))};
}

void Expect(bool holds, std::string_view claim) {
  if (holds) return;
  std::cerr << "It is not true that " << claim << '\n';
  std::abort();
}

void ExpectSame(const Tensor& actual, const Tensor& expected) {
  Expect(SerializeTensor(actual) == SerializeTensor(expected), "a tensor comes back as it was written");
}

void ExpectCopy(const std::function<Tensor()>& read_copy, const Tensor& original) {
  const Status status = Capture([&] { ExpectSame(read_copy(), original); });
  Expect(status.ok() || status.code() == Code::kResourceExhausted,
         Cat("the copy can be read: ", status.message()));
}

uint8_t TakeChoice(std::string_view& input) {
  Require(!input.empty(), "the input is empty");
  const auto choice = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return choice;
}

}  // namespace fuzz
}  // namespace runnel

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // So that a few bytes which describe a huge tensor cost no time.
  runnel::SetMemoryLimit(4 << 20);
  const char* const folder = std::getenv("FUZZ_SEED_FOLDER");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : runnel::fuzz::Seeds()) {
    // A seed that is refused would leave the code behind the first check untried.
    runnel::fuzz::Try(seed);
    std::ofstream(runnel::Cat(folder, "/seed-", ++number), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    runnel::fuzz::Try({reinterpret_cast<const char*>(data), size});
  } catch (const runnel::Error& error) {
    runnel::fuzz::Expect(error.code() != runnel::Code::kInternal,
                         runnel::Cat("input is to blame: ", error.what()));
  }
  return 0;
}
