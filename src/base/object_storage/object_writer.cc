#include "base/object_storage/object_writer.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <deque>

#include "base/error.h"
#include "base/log.h"
#include "base/memory_limit.h"

namespace runnel {
namespace {

constexpr size_t kMostPartsUnderWay = 4;

// An object that is sent in parts. One that is dropped unfinished is aborted, since stores charge for parts.
class MultipartUpload {
 public:
  explicit MultipartUpload(Object object)
      : object_(std::move(object)),
        query_("uploadId=" +
               EscapeUrl(
                   XmlText(object_.Ask("write", {.method = "POST", .url = "uploads="}).body, "UploadId"))) {}
  MultipartUpload(const MultipartUpload&) = delete;
  MultipartUpload& operator=(const MultipartUpload&) = delete;

  ~MultipartUpload() {
    if (is_finished_) return;
    Capture([&] {
      InBackground([object = object_, query = query_, parts = under_way_] {
        for (const auto& part : parts) part.wait();
        return object.Ask("abort", {.method = "DELETE", .url = query, .attempts = 2}).body;
      });
    }).IgnoreError();
  }

  size_t parts() const { return parts_; }

  // Its bytes, or headers that name where to copy them from.
  void Add(std::string bytes, std::vector<std::string> headers = {}) {
    if (under_way_.size() == kMostPartsUnderWay) AwaitOldest();
    HttpRequest request{
        .method = "PUT", .url = Cat("partNumber=", ++parts_, "&", query_), .headers = std::move(headers)};
    under_way_.push_back(
        InBackground([object = object_, request, bytes = std::move(bytes), number = parts_]() mutable {
          const std::string own = std::move(bytes);
          request.body = own;
          const HttpResponse response = object.Ask("write", request);
          const std::string tag = own.empty() ? XmlText(response.body, "ETag") : response.Header("etag");
          return Cat("<Part><PartNumber>", number, "</PartNumber><ETag>",
                     absl::StrReplaceAll(tag, {{"&", "&amp;"}, {"<", "&lt;"}}), "</ETag></Part>");
        }));
  }

  void Finish() {
    while (!under_way_.empty()) AwaitOldest();
    const std::string list = Cat("<CompleteMultipartUpload>", sent_, "</CompleteMultipartUpload>");
    object_.Ask("write", {.method = "POST", .url = query_, .body = list});
    is_finished_ = true;
  }

 private:
  // A part that failed stays, and so fails every later call.
  void AwaitOldest() {
    sent_ += under_way_.front().get();
    under_way_.pop_front();
  }

  const Object object_;
  const std::string query_;
  size_t parts_ = 0;
  std::deque<std::shared_future<std::string>> under_way_;
  std::string sent_;
  bool is_finished_ = false;
};

class ObjectWriter : public FileWriter {
 public:
  explicit ObjectWriter(Object object) : object_(std::move(object)) {}

  void Append(std::string_view bytes) override {
    while (!bytes.empty()) {
      // The stores take 10,000 parts, which in this way hold 8 TiB.
      const size_t part_bytes = size_t{8} << 20 << (upload_ ? upload_->parts() / 1000 : 0);
      const std::string_view piece = bytes.substr(0, part_bytes - buffer_.size());
      AppendWithinLimit(buffer_, piece);
      bytes.remove_prefix(piece.size());
      if (buffer_.size() < part_bytes) return;
      if (!upload_) upload_.emplace(object_);
      upload_->Add(std::exchange(buffer_, {}));
    }
  }

  void Commit() override {
    if (!upload_) return void(object_.Ask("write", {.method = "PUT", .body = buffer_}));
    if (!buffer_.empty()) upload_->Add(std::exchange(buffer_, {}));
    upload_->Finish();
  }

 private:
  const Object object_;
  std::string buffer_;
  std::optional<MultipartUpload> upload_;
};

class GrowingWriter : public FileWriter {
 public:
  GrowingWriter(Object object, std::string beginning)
      : object_(std::move(object)), contents_(std::move(beginning)) {}

  ~GrowingWriter() override {
    if (const Status status = has_failed_ ? Status() : Capture([&] { Send(); }); !status.ok())
      LogWarning(ToStd(status.message()));
  }

  void Append(std::string_view bytes) override {
    AppendWithinLimit(contents_, bytes);
    has_news_ = true;
    has_failed_ = false;
  }

  void Commit() override { Send(); }
  void Publish() override { Send(); }

 private:
  void Send() {
    if (!has_news_) return;
    has_failed_ = true;
    ObjectWriter writer(object_);
    writer.Append(contents_);
    writer.Commit();
    has_news_ = has_failed_ = false;
  }

  const Object object_;
  std::string contents_;
  bool has_news_ = true;
  // Whether the caller has been told.
  bool has_failed_ = false;
};

}  // namespace

std::unique_ptr<FileWriter> WriteObject(Object object) {
  return std::make_unique<ObjectWriter>(std::move(object));
}

std::unique_ptr<FileWriter> GrowObject(Object object, std::string beginning) {
  return std::make_unique<GrowingWriter>(std::move(object), std::move(beginning));
}

void CopyObject(const Object& from, const Object& to) {
  const StorageProvider& provider = to.provider();
  Require(&from.provider() == &provider, "cannot copy '", from.path(), "' to '", to.path(),
          "'; keep both in one store");
  const std::string source = Cat(provider.header_prefix(), "copy-source: ", from.AsSource());
  uint64_t size = 0;
  if (!absl::SimpleAtoi(from.Ask("copy", {.method = "HEAD"}).Header("content-length"), &size) ||
      size <= provider.largest_copy())
    return void(to.Ask("write", {.method = "PUT", .headers = {source}}));
  const uint64_t part_bytes = std::max(provider.largest_copy() / 4, size / 9999);
  MultipartUpload upload(to);
  for (uint64_t first = 0; first < size; first += part_bytes)
    upload.Add("", {source, Cat(provider.header_prefix(), "copy-source-range: bytes=", first, "-",
                                std::min(first + part_bytes, size) - 1)});
  upload.Finish();
}

}  // namespace runnel
