// The first byte chooses the format. Then come parts, each after its length: the data file, and either the
// table's file or, so that changes are not stopped by its checksums, its keys and values.
#include "formats/checkpoint_reader.h"
#include "formats/checkpoint_writer.h"
#include "formats/sorted_table.h"
#include "formats/varint.h"
#include "fuzz/harness.h"

namespace runnel::fuzz {
namespace {

constexpr uint8_t kIsV1 = 1;
constexpr uint8_t kHasRows = 2;

void AppendPart(std::string& input, std::string_view part) {
  AppendVarint(input, part.size());
  input += part;
}

std::string_view TakePart(std::string_view& input) { return TakeBytes(input, TakeVarint(input)); }

void AddSeeds(const std::vector<TensorToSave>& tensors, bool is_v1, std::vector<std::string>& seeds) {
  const std::string prefix = ScratchPath("seed");
  is_v1 ? WriteV1Checkpoint(prefix, tensors) : WriteCheckpoint(prefix, tensors);
  const std::string table = is_v1 ? prefix : prefix + ".index";
  std::string input(1, static_cast<char>(is_v1 ? kIsV1 : 0));
  AppendPart(input, is_v1 ? "" : ReadFile(prefix + ".data-00000-of-00001"));
  seeds.push_back(input + ReadFile(table));
  input[0] |= kHasRows;
  SortedTable(table).ForEach([&](std::string_view key, std::string_view value) {
    AppendPart(input, key);
    AppendPart(input, value);
  });
  seeds.push_back(input);
}

std::string TableOfRows(std::string_view input) {
  std::map<std::string, std::string> rows;
  while (!input.empty()) {
    const std::string key(TakePart(input));
    rows[key] = TakePart(input);
  }
  return SerializeSortedTable(rows);
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const bool is_v1 : {false, true}) {
    for (const Tensor& tensor : SeedTensors()) {
      if (tensor.dtype() == DType::kResource || (is_v1 && tensor.dtype() == DType::kVariant)) continue;
      AddSeeds({{"v", {}, tensor}}, is_v1, seeds);
    }
    const Tensor part = SeedTensors().front();
    AddSeeds({{"w", ParseShapeAndSlice("4 3 0,2:-"), part}, {"w", ParseShapeAndSlice("4 3 2,2:-"), part}},
             is_v1, seeds);
  }
  return seeds;
}

void Try(std::string_view input) {
  const uint8_t choice = TakeChoice(input);
  const bool is_v1 = (choice & kIsV1) != 0;
  PutFile("v2.data-00000-of-00001", TakePart(input));
  PutFile(is_v1 ? "v1" : "v2.index", (choice & kHasRows) != 0 ? TableOfRows(input) : std::string(input));
  const std::string prefix = ScratchPath(is_v1 ? "v1" : "v2");
  const CheckpointReader reader(prefix);
  for (const CheckpointTensor& listed : reader.List()) {
    const Tensor value = reader.Read(listed.name);
    Expect(value.dtype() == listed.dtype && value.shape() == listed.shape, "a tensor is as it is listed");
    if (listed.shape.rank() == 0 || listed.shape[0] < 2) continue;
    TensorSlice slice = TensorSlice::Whole(listed.shape);
    slice.extents[0] = {1, listed.shape[0] - 1};
    Expect(reader.Read(listed.name, slice).shape() == slice.shape(), "a slice has the shape asked for");
  }
  if (!is_v1) MergeCheckpoints({&prefix, 1}, ScratchPath("merged"), {.delete_old_folders = false});
}

}  // namespace runnel::fuzz
