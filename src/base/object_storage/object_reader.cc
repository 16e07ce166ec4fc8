#include "base/object_storage/object_reader.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "base/error.h"
#include "base/memory_limit.h"

namespace runnel {
namespace {

// The request that opens an object brings this much of it, which is all of a small one.
constexpr uint64_t kOpeningBytes = 1 << 20;
constexpr uint64_t kRangeBytes = 4 << 20;
constexpr uint64_t kMostRangesAhead = 8;

HttpRequest RangeRequest(uint64_t first, uint64_t count) {
  // Without the second header, Cloud Storage would inflate a gzip-encoded object and ignore the range.
  return {.headers = {Cat("Range: bytes=", first, "-", first + count - 1), "Accept-Encoding: gzip"},
          .most_bytes = std::max(count, kOpeningBytes)};
}

class ObjectReader : public FileReader {
 public:
  explicit ObjectReader(Object object) : object_(std::move(object)) {
    if (object_.key().empty()) throw FailedPrecondition("cannot read '", object_.path(), "': it is a bucket");
    constexpr int kIsEmpty = 416;
    HttpResponse response = object_.Ask("open", RangeRequest(0, kOpeningBytes), kIsEmpty);
    if (response.status == kIsEmpty) return;
    const std::string range = response.Header("content-range");
    size_ = response.body.size();
    if ((response.status == 206 && !absl::SimpleAtoi(range.substr(range.rfind('/') + 1), &size_)) ||
        response.body.size() != std::min(size_, kOpeningBytes))
      throw DataLoss("cannot open '", object_.path(), "': the store sent another range than was asked for");
    version_ = response.Header("etag");
    opening_ = std::move(response.body);
  }

  size_t size() const override { return size_; }

  void ReadAt(uint64_t offset, size_t count, void* destination) const override {
    if (offset > size_ || count > size_ - offset)
      throw DataLoss("'", object_.path(), "' ends at byte ", size_);
    char* out = static_cast<char*>(destination);
    for (const uint64_t end = offset + count; offset < end;) {
      size_t copied = 0;
      if (offset < opening_.size()) {
        copied = opening_.copy(out, end - offset, offset);
      } else {
        const uint64_t rest = offset - kOpeningBytes;
        copied = Range(rest / kRangeBytes, (end - 1 - kOpeningBytes) / kRangeBytes)
                     .get()
                     .copy(out, end - offset, rest % kRangeBytes);
      }
      out += copied;
      offset += copied;
    }
  }

 private:
  struct Held {
    std::shared_future<std::string> bytes;
    MemoryCharge charge;
  };

  // The read that wants it goes on to the range `last`.
  std::shared_future<std::string> Range(uint64_t index, uint64_t last) const {
    std::unique_lock lock(mutex_);
    if (index != current_) run_ = index == current_ + 1 ? run_ + 1 : 0;
    current_ = index;
    const uint64_t furthest = std::min(
        {std::max(last, index + run_), index + kMostRangesAhead, (size_ - 1 - kOpeningBytes) / kRangeBytes});
    std::erase_if(held_, [&](const auto& entry) {
      return entry.first < index || entry.first > index + kMostRangesAhead;
    });
    for (uint64_t wanted = index; wanted <= furthest; ++wanted) {
      if (!held_.contains(wanted) && (wanted == index || HasRoomFor(4.0 * kRangeBytes))) Request(wanted);
    }
    std::shared_future<std::string> bytes = held_.at(index).bytes;
    lock.unlock();
    if (const Status status = Capture([&] { bytes.get(); }); !status.ok()) {
      lock.lock();
      held_.clear();
      throw Error(status);
    }
    return bytes;
  }

  void Request(uint64_t index) const {
    const uint64_t first = kOpeningBytes + index * kRangeBytes;
    const uint64_t count = std::min(kRangeBytes, size_ - first);
    HttpRequest request = RangeRequest(first, count);
    if (!version_.empty()) request.headers.push_back("If-Match: " + version_);
    Held held;
    held.charge.Add(count);
    held.bytes = InBackground([object = object_, request, count] {
      HttpResponse response = object.Ask("read", request);
      if (response.status != 206 || response.body.size() != count)
        throw DataLoss("cannot read '", object.path(), "': the store sent another range than was asked for");
      return std::move(response.body);
    });
    held_.emplace(index, std::move(held));
  }

  const Object object_;
  uint64_t size_ = 0;
  std::string version_;
  std::string opening_;

  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Held> held_;
  // The range that was read last, and how many led straight to it.
  mutable uint64_t current_ = UINT64_MAX;
  mutable uint64_t run_ = 0;
};

}  // namespace

std::unique_ptr<FileReader> ReadObject(Object object) {
  return std::make_unique<ObjectReader>(std::move(object));
}

}  // namespace runnel
