// What becomes of whatever lay at a path that is written.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <filesystem>

#include "base/local_files/descriptor.h"
#include "formats/checkpoint_writer.h"
#include "formats/npy.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

namespace fs = std::filesystem;

using Write = void (*)(const std::string& path);

void WriteByOp(const std::string& path) { RunOp("WriteFile", {Strings({}, {path}), Strings({}, {"new"})}); }
void WriteArray(const std::string& path) { WriteNpy(path, I32({}, {1})); }
void WriteOldCheckpoint(const std::string& path) { WriteV1Checkpoint(path, {{"a", {}, I32({}, {1})}}); }
constexpr Write kWrites[] = {WriteByOp, WriteArray, WriteOldCheckpoint};

struct stat InfoOf(const std::string& path) {
  struct stat info {};
  EXPECT_EQ(lstat(path.c_str(), &info), 0) << path;
  return info;
}

TEST(Writing, KeepsTheModeAndTheOwner) {
  for (const Write write : kWrites) {
    for (const mode_t mode : {0600, 0666, 0751}) {
      const TemporaryFolder folder;
      const std::string path = folder / std::string(255, 'n');
      WriteFileAtomically(path, "old");
      chmod(path.c_str(), mode);
      // Only root can. For others the owner stays the user.
      std::ignore = chown(path.c_str(), 1, 2);
      const struct stat before = InfoOf(path);
      write(path);
      const struct stat after = InfoOf(path);
      EXPECT_NE(after.st_ino, before.st_ino);
      EXPECT_EQ(std::tie(after.st_mode, after.st_uid, after.st_gid),
                std::tie(before.st_mode, before.st_uid, before.st_gid));
    }
  }
}

TEST(Writing, KeepsAnAccessControlList) {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  WriteFileAtomically(path, "old");
  // The version, then a tag with its rights and an id for each of: owner rw, user 1 rw, group none, mask rw,
  // others none.
  using List = std::array<uint32_t, 11>;
  const List list{2, 0x60001, ~0U, 0x60002, 1, 0x00004, ~0U, 0x60010, ~0U, 0x00020, ~0U};
  if (setxattr(path.c_str(), "system.posix_acl_access", list.data(), sizeof(list), 0) != 0)
    GTEST_SKIP() << "this file system has no access control lists";
  WriteByOp(path);
  List kept{};
  getxattr(path.c_str(), "system.posix_acl_access", kept.data(), sizeof(kept));
  EXPECT_EQ(kept, list);
}

TEST(Writing, KeepsACheckpointPrivate) {
  const TemporaryFolder folder;
  const std::string prefix = folder / "kept/model";
  const std::vector<std::string> parts{folder / "parts/a", folder / "parts/b"};
  const auto save_whole = [&] { WriteCheckpoint(prefix, {{"a", {}, I32({}, {1})}}); };
  const auto save_shards = [&] {
    for (const std::string& part : parts) WriteCheckpoint(part, {{part, {}, I32({}, {1})}});
    MergeCheckpoints(parts, prefix, {});
  };
  save_whole();
  for (const auto& entry : fs::directory_iterator(folder / "kept")) chmod(entry.path().c_str(), 0600);
  for (const bool is_whole : {true, false, false, true}) {
    is_whole ? save_whole() : save_shards();
    for (const auto& entry : fs::directory_iterator(folder / "kept"))
      EXPECT_EQ(InfoOf(entry.path()).st_mode & ACCESSPERMS, 0600) << entry;
  }
}

TEST(Writing, GoesThroughLinks) {
  for (const Write write : {WriteByOp, WriteArray}) {
    const TemporaryFolder folder;
    fs::create_directory(folder / "inner");
    fs::create_symlink("inner/second", folder / "first");
    fs::create_symlink("../real", folder / "inner/second");
    // The first time, the links lead to nothing.
    for (int turn = 0; turn < 2; ++turn) {
      write(folder / "first");
      EXPECT_TRUE(fs::is_symlink(folder / "first") && fs::is_symlink(folder / "inner/second"));
      EXPECT_NE(ReadFile(folder / "real"), "old");
      WriteFileAtomically(folder / "real", "old");
    }
    fs::create_symlink("loop", folder / "loop");
    EXPECT_THROW(write(folder / "loop"), Error);
  }
}

TEST(Writing, GoesIntoAPipe) {
  for (const Write write : kWrites) {
    const TemporaryFolder folder;
    const std::string pipe = folder / "pipe";
    ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    const FileDescriptor reader(open(pipe.c_str(), O_RDONLY | O_NONBLOCK));
    write(pipe);
    write(folder / "plain");
    char bytes[1000];
    EXPECT_EQ(std::string(bytes, std::max<ssize_t>(read(reader.get(), bytes, sizeof(bytes)), 0)),
              ReadFile(folder / "plain"));
    EXPECT_TRUE(fs::is_fifo(pipe));
  }
}

TEST(Writing, FailsWhenAPipeHasLostItsReader) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const FileDescriptor writer(ends[1]);
  close(ends[0]);
  EXPECT_TRUE(Fails([&] { WriteArray(Cat("/proc/self/fd/", writer.get())); }, Code::kFailedPrecondition,
                    "Broken pipe"));
}

TEST(Writing, ContinuesAFileThatIsAlreadyOpen) {
  const TemporaryFolder folder;
  WriteFileAtomically(folder / "log", "old");
  const FileDescriptor log(open((folder / "log").c_str(), O_WRONLY | O_APPEND));
  fs::create_symlink(Cat("/proc/self/fd/", log.get()), folder / "stdout");
  WriteByOp(folder / "stdout");
  EXPECT_EQ(ReadFile(folder / "log"), "oldnew");
}

TEST(Writing, GoesIntoADevice) {
  const TemporaryFolder folder;
  // Nodes of this test's own for the drivers that take everything and nothing.
  const std::string null = folder / "null";
  const std::string full = folder / "model.data-00000-of-00001";
  if (mknod(null.c_str(), S_IFCHR | 0600, makedev(1, 3)) != 0 ||
      mknod(full.c_str(), S_IFCHR | 0600, makedev(1, 7)) != 0 ||
      !FileDescriptor(open(null.c_str(), O_WRONLY)).is_open()) {
    GTEST_SKIP() << "device nodes cannot be made or used here";
  }
  for (const Write write : kWrites) {
    write(null);
    EXPECT_TRUE(Fails([&] { write(full); }, Code::kResourceExhausted, full));
  }
  EXPECT_TRUE(Fails([&] { WriteCheckpoint(folder / "model", {}); }, Code::kFailedPrecondition, "a device"));
  EXPECT_TRUE(fs::is_character_file(null) && fs::is_character_file(full));
}

}  // namespace
}  // namespace runnel::test
