#include "serving/versions/fingerprint.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/paths.h"

namespace runnel::serving {
namespace {

constexpr size_t kSampledBytes = 16 << 10;
// Links can make a cycle of folders.
constexpr int kDeepestFolder = 3;

uint64_t FingerprintPath(const std::string& path, int depth) {
  uint64_t hash = 0;
  Capture([&] {
    const FileKind kind = KindOfFile(path);
    if (kind == FileKind::kFolder && depth < kDeepestFolder) {
      for (const std::string& name : FileSystemFor(path).List(path))
        hash += WireHashCombine(WireHash(name), FingerprintPath(JoinPath(path, name), depth + 1));
    } else if (kind == FileKind::kRegular) {
      const std::unique_ptr<FileReader> file = OpenToRead(path);
      const size_t count = std::min(file->size(), kSampledBytes);
      std::string ends(2 * count, '\0');
      file->ReadAt(0, count, ends.data());
      file->ReadAt(file->size() - count, count, ends.data() + count);
      hash = WireHashCombine(WireHash(ends), file->size());
    }
  }).IgnoreError();
  return hash;
}

}  // namespace

uint64_t FingerprintFolder(const std::string& folder) { return FingerprintPath(folder, 0); }

}  // namespace runnel::serving
