#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "base/cancellation.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/own_thread.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

// The values are those that stock TensorFlow puts on the wire.
TEST(WireHash, MatchesStock) {
  EXPECT_EQ(WireHash("while"), 1961276039768772509U);
  EXPECT_EQ(WireHash("N10tensorflow3VarE"), 17454915466513971685U);
  EXPECT_EQ(WireHashCombine(0, WireHashCombine(0, WireHash("while"))), 6315961604705615773U);
}

TEST(Cancellation, TellsEachSubscriberTheFirstReason) {
  Cancellation cancellation;
  std::string heard;
  const auto listen = [&](const Status& reason) { heard += ToStd(reason.message()); };
  EXPECT_NE(cancellation.Subscribe(listen), Cancellation::kAlreadyCancelled);
  cancellation.Unsubscribe(cancellation.Subscribe(listen));
  cancellation.Cancel(Aborted("first").status());
  cancellation.Cancel(Aborted("second").status());
  EXPECT_EQ(cancellation.Subscribe(listen), Cancellation::kAlreadyCancelled);
  EXPECT_EQ(heard, "first");
}

TEST(RunOnOwnThread, RefusesABurstPastItsLimit) {
  for (int burst = 0; burst < 2; ++burst) {
    std::promise<void> release;
    // Each thread holds it until it has given its place back.
    auto released = std::make_shared<std::shared_future<void>>(release.get_future());
    const auto start = [&] { RunOnOwnThread([released] { released->wait(); }); };
    for (int count = 0; count < kMaxWaitingThreads; ++count) start();
    EXPECT_TRUE(Fails(start, Code::kResourceExhausted, "already waiting"));
    release.set_value();
    while (released.use_count() > 1) std::this_thread::yield();
  }
}

TEST(AtomicFile, LeavesNothingWithoutACommit) {
  const TemporaryFolder folder;
  WriteFileAtomically(folder / "file", "old");
  OpenToWrite(folder / "file")->Append("new");
  EXPECT_EQ(ReadFile(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(FileAccess, ResolvesLinksAndDots) {
  const TemporaryFolder folder;
  for (const char* name : {"open", "opening"}) std::filesystem::create_directory(folder / name);
  std::filesystem::create_directory_symlink(folder / "opening", folder / "open/link");
  std::filesystem::create_symlink(folder / "absent", folder / "open/dangling");
  const FileAccess access({folder / "open"});
  EXPECT_TRUE(access.Check(folder / "open/new/file").ends_with("open/new/file"));
  for (const char* path : {"opening/x", "open/../x", "open/link/x", "open/dangling", "open/new/../link/x"}) {
    EXPECT_TRUE(Fails([&] { access.Check(folder / path); }, Code::kPermissionDenied, path));
  }
}

TEST(SuggestNames, OffersTheNearOnes) {
  std::vector<std::string> names{"dense/BiasAdd"};
  for (int i = 0; i < 50; ++i) names.push_back(Cat("unrelated_node_number_", i));
  const std::string suggestion = SuggestNames("dense/BiasAd", {names.begin(), names.end()});
  EXPECT_NE(suggestion.find("dense/BiasAdd"), std::string::npos);
  EXPECT_LT(suggestion.size(), 300);
}

TEST(Shape, RefusesWhatCannotExist) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  for (const std::vector<int64_t>& dims :
       {std::vector<int64_t>{2, -1}, {kHuge, kHuge}, {kHuge, 0, kHuge}, std::vector<int64_t>(255, 1)}) {
    EXPECT_THROW(Shape{dims}, Error);
  }
  EXPECT_TRUE(Fails(
      [] {
        Tensor(DType::kFloat, {kHuge, 1024});
      },
      Code::kResourceExhausted, "cannot allocate"));
}

TEST(Shape, GrowsPastItsInlineRank) {
  Shape shape;
  for (int64_t size = 1; size <= 9; ++size) shape.Append(size);
  const Shape copy = shape;
  for (int erased = 0; erased < 7; ++erased) shape.Erase(1);
  EXPECT_EQ(shape, Shape({1, 9}));
  EXPECT_EQ(copy.elements(), 362880);
}

TEST(Tensor, SharesElementsUntilCloned) {
  Tensor whole = I32({2, 4}, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_TRUE(whole.IsExclusive());
  const Tensor clone = whole.Clone();
  const Tensor view = whole.View(2, {6});
  EXPECT_FALSE(whole.IsExclusive());
  const uint64_t version = whole.version();
  whole.mutable_data<int32_t>()[2] = 9;
  EXPECT_NE(view.version(), version);
  EXPECT_EQ(FormatElements(view, 2), "[9 3 ...]");
  EXPECT_EQ(FormatElements(clone, 8), "[[0 1 2 3] [4 5 6 7]]");
  EXPECT_THROW(whole.View(3, {6}), Error);
  EXPECT_THROW(whole.data<float>(), Error);
}

}  // namespace
}  // namespace runnel::test
