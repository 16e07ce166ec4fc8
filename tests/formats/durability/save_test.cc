#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <thread>

#include "formats/checkpoint_reader.h"
#include "formats/checkpoint_writer.h"
#include "formats/durability/faults.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

namespace fs = std::filesystem;

// Its length varies too, so that an index does not fit another version's data.
TensorToSave Value(const char* name, int32_t version) {
  return {name, {}, Tensor::Vector(std::vector<int32_t>(40 + version % 7, version))};
}

void SaveWhole(const std::string& prefix, int32_t version) {
  WriteCheckpoint(prefix, {Value("a", version), Value("b", version)});
}

// As a sharded Saver does.
void SaveShards(const std::string& prefix, int32_t version) {
  const std::vector<std::string> parts{prefix + "_temp/part-0", prefix + "_temp/part-1"};
  WriteCheckpoint(parts[0], {Value("a", version)});
  WriteCheckpoint(parts[1], {Value("b", version)});
  MergeCheckpoints(parts, prefix, {});
}

void SaveV1(const std::string& prefix, int32_t version) {
  WriteV1Checkpoint(prefix, {Value("a", version), Value("b", version)});
}

int32_t VersionAt(const std::string& prefix) {
  const CheckpointReader reader(prefix);
  const int32_t version = reader.Read("a").data<int32_t>()[0];
  for (const char* name : {"a", "b"})
    EXPECT_TRUE(TensorsMatch(reader.Read(name), Value(name, version).value));
  return version;
}

std::set<std::string> FilesIn(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) names.insert(entry.path().filename());
  }
  return names;
}

using Save = void (*)(const std::string& prefix, int32_t version);
struct Overwrite {
  const char* name;
  Save first;
  Save second;
  bool has_links = true;
};
constexpr Overwrite kOverwrites[] = {
    {"whole", SaveWhole, SaveWhole},
    {"whole_without_links", SaveWhole, SaveWhole, false},
    {"shards", SaveShards, SaveShards},
    {"shards_without_links", SaveShards, SaveShards, false},
    {"shards_over_whole", SaveWhole, SaveShards},
    {"whole_over_shards", SaveShards, SaveWhole},
    {"v1", SaveV1, SaveV1},
};

// In a child process. Returns whether it got to the end.
bool SaveUntilKilled(const Overwrite& row, const std::string& prefix, int32_t version, int calls) {
  const pid_t child = fork();
  if (child == 0) {
    ArrangeFault(Fault::kKill, calls, row.has_links);
    // A new thread draws other temporary names than its parent will.
    std::thread([&] { _exit(Capture([&] { row.second(prefix, version); }).raw_code()); }).join();
  }
  int state = 0;
  EXPECT_EQ(waitpid(child, &state, 0), child);
  EXPECT_TRUE(state == 0 || (WIFSIGNALED(state) && WTERMSIG(state) == SIGKILL)) << state;
  return WIFEXITED(state);
}

// tests/interop/test_checkpoints.py has stock read these.
void KeepForStock(const TemporaryFolder& folder, const std::string& name) {
  if (const char* const kept = std::getenv("KEEP_CHECKPOINTS_IN"))
    fs::copy(folder.path(), fs::path(kept) / name);
}

TEST(Save, AKillAtAnyPointLeavesTheOldOrTheNew) {
  for (const Overwrite& row : kOverwrites) {
    std::set<int32_t> seen;
    bool has_finished = false;
    for (int calls = 0; !has_finished; ++calls) {
      SCOPED_TRACE(Cat(row.name, " after ", calls, " calls"));
      const TemporaryFolder folder;
      const std::string prefix = folder / "model";
      row.first(prefix, 1);
      has_finished = SaveUntilKilled(row, prefix, 2, calls);
      const int32_t version = VersionAt(prefix);
      EXPECT_TRUE(version == 2 || (version == 1 && !has_finished && !seen.contains(2)));
      seen.insert(version);
      KeepForStock(folder, Cat(row.name, "-", calls, "-", version));
      // What was left is no obstacle to the next save, nor a risk if that is killed too.
      SaveUntilKilled(row, prefix, 3, calls * 7 % 40);
      EXPECT_TRUE(VersionAt(prefix) == version || VersionAt(prefix) == 3);
      row.second(prefix, 4);
      EXPECT_EQ(VersionAt(prefix), 4);
    }
    EXPECT_EQ(seen, (std::set{1, 2})) << row.name;
  }
}

TEST(Save, AFullDiskAtAnyPointIsAnErrorAndLeavesTheOldOrTheNew) {
  for (const Overwrite& row : kOverwrites) {
    for (int calls = 0;; ++calls) {
      SCOPED_TRACE(Cat(row.name, " after ", calls, " calls"));
      const TemporaryFolder folder;
      const std::string prefix = folder / "model";
      row.first(prefix, 1);
      const std::set<std::string> before = FilesIn(folder.path());
      ArrangeFault(Fault::kFullDisk, calls, row.has_links);
      const Status status = Capture([&] { row.second(prefix, 2); });
      ArrangeFault(Fault::kNone, 0, true);
      const int32_t version = VersionAt(prefix);
      if (status.ok()) {
        EXPECT_EQ(version, 2);
        EXPECT_GT(calls, 3);
        break;
      }
      ASSERT_TRUE(Fails([&] { ThrowIfError(status); }, Code::kResourceExhausted, prefix));
      KeepForStock(folder, Cat(row.name, "_full-", calls, "-", version));
      if (version == 1) {
        EXPECT_EQ(FilesIn(folder.path()), before);
      } else if (row.first == row.second) {
        // The next save tidies up.
        row.second(prefix, 3);
        EXPECT_EQ(FilesIn(folder.path()), before);
      }
    }
  }
}

// A power cut may keep any of a folder's changes since its last flush, so an index must be alone among them.
TEST(Save, APowerCutCannotReorderAnIndexAndItsData) {
  for (const Overwrite& row : kOverwrites) {
    const TemporaryFolder folder;
    const fs::path root = fs::canonical(folder.path());
    const fs::path home = root / "new";
    for (const Save save : {row.first, row.second}) {
      ArrangeFault(Fault::kNone, 0, row.has_links);
      bool is_home_flushed = fs::exists(home);
      std::set<fs::path> unflushed;
      bool is_name_unflushed = false;
      for (const auto& [kind, path] : RecordChanges([&] { save(home / "model", 1); })) {
        is_home_flushed |= path == root;
        if (path == home) {
          unflushed.clear();
          is_name_unflushed = false;
        }
        if (kind == FolderChange::kFlush || fs::path(path).parent_path() != home) continue;
        unflushed.insert(path);
        EXPECT_TRUE(unflushed.size() == 1 || !unflushed.contains(home / "model.index"))
            << row.name << ": " << path;
        is_name_unflushed |= kind == FolderChange::kName;
      }
      EXPECT_TRUE(!is_name_unflushed && is_home_flushed) << row.name;
    }
  }
  ArrangeFault(Fault::kNone, 0, true);
}

TEST(Save, TheOpsReportALimitOnTheSizeOfFiles) {
  for (const char* op : {"SaveV2", "SaveSlices"}) {
    const TemporaryFolder folder;
    const auto save = [&](const Tensor& value) {
      RunOp(op, {Strings({}, {folder / "model"}), Strings({1}, {"a"}), Strings({1}, {""}), value});
    };
    save(I32({}, {1}));
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit low{1000, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &low);
    const Status status = Capture([&] { save(Noise({1000}, 1)); });
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(Fails([&] { ThrowIfError(status); }, Code::kOutOfRange, "File too large"));
    EXPECT_TRUE(TensorsMatch(CheckpointReader(folder / "model").Read("a"), I32({}, {1})));
  }
}

TEST(Save, SavesToOnePrefixTakeTurns) {
  const TemporaryFolder folder;
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    std::vector<std::jthread> savers;
    for (const int32_t version : {1, 2, 3}) {
      savers.emplace_back(
          [&, version] { EXPECT_EQ(Capture([&] { SaveWhole(folder / "model", version); }), Status()); });
    }
    savers.clear();
    EXPECT_GT(VersionAt(folder / "model"), 0);
  }
}

TEST(Save, ALinkIsReplacedAndItsTargetKept) {
  const TemporaryFolder folder;
  const std::string best = folder / "best";
  const std::vector<TensorToSave> newer{Value("a", 2), Value("b", 2)};
  SaveWhole(folder / "model", 1);
  SaveV1(folder / "old", 1);
  for (const FileAccess& files : {FileAccess(), FileAccess({folder.path()})}) {
    const auto link = [&](const std::string& target, const std::string& path) {
      fs::remove(path);
      fs::create_symlink(target, path);
    };
    const auto link_best = [&] {
      for (const char* part : {".index", ".data-00000-of-00001"}) link(Cat("model", part), best + part);
    };
    link_best();
    WriteCheckpoint(best, newer, files);
    EXPECT_EQ(VersionAt(best), 2);
    link_best();
    MergeCheckpoints({&best, 1}, folder / "elsewhere/merged", {}, files);
    EXPECT_EQ(VersionAt(folder / "elsewhere/merged"), 1);
    EXPECT_EQ(VersionAt(folder / "model"), 1);
    link("old", folder / "latest");
    WriteV1Checkpoint(folder / "latest", newer, files);
    EXPECT_EQ(VersionAt(folder / "old"), 1);
  }
}

}  // namespace
}  // namespace runnel::test
