#include "base/object_storage/object_file_system.h"

#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/object_storage/object_reader.h"
#include "base/object_storage/object_writer.h"

namespace runnel {
namespace {

constexpr int kHttpNotFound = 404;

std::string PrefixOf(const Object& folder) { return folder.key().empty() ? "" : folder.key() + "/"; }

// One page of the keys and folders just below `folder`.
HttpResponse ListPage(const Object& folder, const std::string& page, bool wants_one) {
  const HttpRequest request{.url = Cat(page.empty() ? "" : Cat("continuation-token=", EscapeUrl(page), "&"),
                                       "delimiter=%2F&encoding-type=url&list-type=2&max-keys=",
                                       wants_one ? 1 : 1000, "&prefix=", EscapeUrl(PrefixOf(folder)))};
  return InContext([&] { return folder.Bucket().Ask("", request, kHttpNotFound); }, "cannot list '",
                   folder.path(), "'");
}

// A folder's own marker gives an empty name.
void AddNames(const std::string& page, const Object& folder, std::set<std::string>& names) {
  std::vector<std::string> keys = XmlTexts(page, "Key");
  for (const std::string& group : XmlTexts(page, "CommonPrefixes")) keys.push_back(XmlText(group, "Prefix"));
  const bool is_escaped = XmlText(page, "EncodingType") == "url";
  const std::string prefix = PrefixOf(folder);
  for (std::string& key : keys) {
    if (is_escaped) key = UnescapeUrl(key);
    if (key.starts_with(prefix))
      names.insert(key.substr(prefix.size(), key.find('/', prefix.size()) - prefix.size()));
  }
}

// With `wants_one`, it stops once it has a name. A page may be empty and yet not the last.
std::optional<std::set<std::string>> ListNamesIn(const Object& folder, bool wants_one) {
  std::set<std::string> names;
  for (std::string page;;) {
    const HttpResponse response = ListPage(folder, page, wants_one);
    if (response.status == kHttpNotFound) return std::nullopt;
    AddNames(response.body, folder, names);
    if (XmlText(response.body, "IsTruncated") != "true" || (wants_one && !names.empty())) return names;
    std::string next = XmlText(response.body, "NextContinuationToken");
    if (next.empty() || next == page)
      throw DataLoss("cannot list '", folder.path(), "': the store gives no next page");
    page = std::move(next);
  }
}

bool IsObject(const Object& object) {
  return !object.key().empty() && object.Ask("open", {.method = "HEAD"}, kHttpNotFound).is_success();
}

class ObjectFiles : public FileSystem {
 public:
  bool is_remote() const override { return true; }

  std::unique_ptr<FileReader> OpenToRead(const std::string& path) override {
    return ReadObject(Object(path));
  }

  std::unique_ptr<FileWriter> OpenToWrite(const std::string& path, WriteMode mode) override {
    Object object(path);
    if (object.key().empty()) throw FailedPrecondition("cannot write '", path, "': it is a bucket");
    if (mode != WriteMode::kCreate && mode != WriteMode::kAppend) return WriteObject(std::move(object));
    const bool exists = IsObject(object);
    if (exists && mode == WriteMode::kCreate) throw AlreadyExists("cannot create '", path, "': it exists");
    return GrowObject(std::move(object), exists ? ReadFile(path) : "");
  }

  FileKind KindOf(const std::string& path) override {
    const Object object(path);
    if (IsObject(object)) return FileKind::kRegular;
    const auto names = ListNamesIn(object, true);
    return names && (!names->empty() || object.key().empty()) ? FileKind::kFolder : FileKind::kMissing;
  }

  std::vector<std::string> List(const std::string& folder) override {
    std::set<std::string> names = ListNamesIn(Object(folder), false).value_or(std::set<std::string>());
    for (const char* no_name : {"", ".", ".."}) names.erase(no_name);
    return {names.begin(), names.end()};
  }

  std::string Resolve(const std::string& path) override { return Object(path).path(); }

  void Rename(const std::string& from, const std::string& to) override {
    Duplicate(from, to);
    if (Resolve(from) != Resolve(to)) RemoveFile(from);
  }

  void Duplicate(const std::string& from, const std::string& to) override {
    Require(&FileSystemFor(from) == this, "cannot copy '", from, "' to '", to, "'; keep both in one store");
    if (Resolve(from) != Resolve(to)) CopyObject(Object(from), Object(to));
  }

  void RemoveFile(const std::string& path) noexcept override {
    Capture([&] {
      // With no key it would be the bucket that goes.
      if (const Object object(path); !object.key().empty())
        object.Ask("remove", {.method = "DELETE", .attempts = 2});
    }).IgnoreError();
  }

  // A store has no folders or locks, its objects have the bucket's permissions, and each write is durable.
  void CreateFolder(const std::string& /*folder*/) override {}
  void CopyPermissions(const std::string& /*from*/, const std::string& /*to*/) override {}
  void RemoveFolder(const std::string& /*folder*/) noexcept override {}
  void FlushFolder(const std::string& /*folder*/) override {}
  std::unique_ptr<FolderLock> LockFolder(const std::string& /*folder*/) override { return nullptr; }
};

}  // namespace

FileSystem& ObjectFileSystem() {
  static auto* files = new ObjectFiles;
  return *files;
}

}  // namespace runnel
