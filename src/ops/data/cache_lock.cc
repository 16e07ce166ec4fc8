#include "ops/data/cache_lock.h"

#include "base/error.h"
#include "base/files.h"
#include "formats/checkpoint_writer.h"

namespace runnel::data {
namespace {

// A pass that was dropped keeps its lock until the op that it was running ends, which may be after the next
// pass has begun.
constexpr std::chrono::seconds kLockPatience(3);
constexpr std::chrono::milliseconds kLockRetryInterval(10);

}  // namespace

CacheLock::~CacheLock() {
  if (!path_.empty()) FileSystemFor(path_).RemoveFile(path_);
}

bool CacheLock::TryToTake(Pump& pump) {
  if (!path_.empty()) return true;
  const std::string path = PrepareToReplace(prefix_ + "_0.lockfile", files_);
  const bool other_has_finished = deadline_ && FileExists(files_.Check(prefix_ + ".index"));
  if (!other_has_finished && Create(path)) {
    path_ = path;
    return true;
  }
  if (!deadline_) deadline_ = Timer::Clock::now() + kLockPatience;
  if (other_has_finished || Timer::Clock::now() >= *deadline_) {
    deadline_.reset();
    throw AlreadyExists(
        "There appears to be a concurrent caching iterator running: another pass took '", path,
        "'; give each dataset its own cache, or delete that file if nothing is filling this one");
  }
  retry_.emplace(kLockRetryInterval, pump.Waker());
  return false;
}

bool CacheLock::Create(const std::string& path) {
  std::unique_ptr<FileWriter> file;
  const Status created = Capture([&] { file = OpenToWrite(path, WriteMode::kCreate); });
  if (created.code() == Code::kAlreadyExists) return false;
  ThrowIfError(created);
  // The time is only for people. A disk that cannot take it will fail the cache's own files.
  Capture([&] { file->Append(Cat("Created at: ", MicrosSince1970() / 1'000'000)); }).IgnoreError();
  file->Publish();
  return true;
}

}  // namespace runnel::data
