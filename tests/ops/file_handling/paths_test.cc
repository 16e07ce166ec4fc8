#include "base/paths.h"

#include "base/files.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Paths, ComeApart) {
  struct Row {
    std::string_view path, scheme, folder, name, extension;
  };
  const Row rows[] = {
      {"", "", ".", "", ""},
      {"a.b.c", "", ".", "a.b.c", ".c"},
      {"/.a", "", "/", ".a", ""},
      {"a.b//c", "", "a.b", "c", ""},
      {"a/b/", "", "a/b", "", ""},
      {"./gs://a", "", "./gs:", "a", ""},
      {"3s://a", "", "3s:", "a", ""},
      {"gs:/a", "", "gs:", "a", ""},
      {"file:///a", "file", "file:///", "a", ""},
      {"gs://my.bucket", "gs", "gs://my.bucket", "", ""},
      {"s3+x://bucket/a/b.pb", "s3+x", "s3+x://bucket/a", "b.pb", ".pb"},
  };
  for (const Row& row : rows) {
    SCOPED_TRACE(row.path);
    EXPECT_EQ(SchemeOf(row.path), row.scheme);
    EXPECT_EQ(FolderOf(row.path), row.folder);
    EXPECT_EQ(NameOf(row.path), row.name);
    EXPECT_EQ(ExtensionOf(row.path), row.extension);
  }
}

TEST(Paths, AFileUrlIsLocal) {
  const TemporaryFolder folder;
  WriteFileAtomically(PrepareToWrite("file://" + folder / "new/é", {}), "text");
  EXPECT_EQ(ReadFile(folder / "new/é"), "text");
  EXPECT_EQ(ReadFile("file://localhost" + folder / "new/é"), "text");
  EXPECT_EQ(MatchingPaths("file://" + folder / "*/?", {}), std::vector{"file://" + folder / "new/é"});
  EXPECT_TRUE(Fails([] { ReadFile("file://new/name"); }, Code::kInvalidArgument, "three slashes"));
  EXPECT_EQ(AbsolutePath("gs://bucket/a"), "gs://bucket/a");
}

}  // namespace
}  // namespace runnel::test
