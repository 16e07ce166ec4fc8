#include <cmath>

#include "formats/record_file.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

std::vector<std::string> ReadAll(const std::string& path) {
  RecordFile file(path, Compression::kNone);
  std::vector<std::string> records;
  while (std::optional<std::string> record = file.ReadTfRecord()) records.push_back(*record);
  return records;
}

TEST(RecordFiles, ComeBackWholeOrAreRefused) {
  const TemporaryFolder folder;
  Dice dice(1);
  for (int round = 0; round < 20; ++round) {
    std::vector<std::string> records;
    std::string bytes;
    for (int64_t left = dice.Between(1, 4); left > 0; --left) {
      bytes += FrameTfRecord(records.emplace_back(dice.Pick({0, 1, 9, 70'000}), static_cast<char>(left)));
    }
    const auto read = [&] {
      WriteFileAtomically(folder / "f", bytes);
      return ReadAll(folder / "f");
    };
    EXPECT_EQ(read(), records);
    if (dice.OneIn(2)) {
      bytes[dice.Between(0, std::ssize(bytes) - 1)] ^= 4;
    } else {
      bytes.resize(bytes.size() - dice.Between(1, 15));
    }
    EXPECT_TRUE(Fails(read, Code::kDataLoss, folder / "f"));
  }
}

TEST(Summaries, RefuseWhatTheyCannotShow) {
  const Tensor tag = Strings({}, {"t"});
  CheckOpFailures({
      {"HistogramSummary", {tag, F32({1}, {HUGE_VALF})}, {}, "Infinity in summary histogram"},
      {"ImageSummary", {tag, Noise({1, 1, 1, 2}, 1)}, {}, "last dim 1, 3, or 4"},
      {"ImageSummary",
       {tag, Noise({1, 1, 1, 3}, 1)},
       {{"bad_color", Tensor::Vector<uint8_t>({1})}},
       "bad_color"},
      {"AudioSummaryV2", {tag, Noise({1, 4}, 1), F32({}, {0})}, {}, "sample_rate must be > 0"},
  });
}

}  // namespace
}  // namespace runnel::test
