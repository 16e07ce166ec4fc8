#include "base/object_storage/object.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/error.h"
#include "base/own_thread.h"
#include "base/paths.h"

namespace runnel {
namespace {

// Only the code is quoted, since the rest of a refusal may repeat the request's credentials.
[[noreturn]] void ThrowRefusal(const HttpResponse& response, const StorageProvider& provider) {
  std::string code = XmlText(response.body, "Code").substr(0, 60);
  if (!std::ranges::all_of(code, absl::ascii_isalnum)) code.clear();
  const int status = response.status;
  const std::string answer = Cat("HTTP ", status, code.empty() ? "" : " ", code);
  if (status == 404) throw NotFound("it does not exist (", answer, ")");
  if (status == 401 || status == 403)
    throw PermissionDenied("the store refuses (", answer, "); ", provider.credentials_advice());
  if (status == 412) throw DataLoss("it was replaced meanwhile; let its writer finish first");
  if (status == 429 || status == 503)
    throw Unavailable("the store throttles requests (", answer, "); try again later");
  if (status >= 500 || status == 408) throw Unavailable("the store fails (", answer, "); try again later");
  throw FailedPrecondition("the store rejects the request (", answer, "); check the endpoint and the region");
}

}  // namespace

Object::Object(const std::string& path) : scheme_(SchemeOf(path)) {
  provider_ = scheme_ == "gs" ? &GoogleStorage() : &AmazonStorage();
  const std::vector<absl::string_view> parts =
      absl::StrSplit(absl::string_view(path).substr(scheme_.size() + 3), '/');
  bucket_ = std::string(parts[0]);
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_'; };
  Require(!bucket_.empty() && absl::ascii_isalnum(bucket_[0]) && std::ranges::all_of(bucket_, is_allowed),
          "'", path, "' names no bucket; write ", scheme_, "://BUCKET/KEY");
  std::vector<absl::string_view> names;
  for (const absl::string_view part : std::span(parts).subspan(1)) {
    if (part == ".." && !names.empty()) names.pop_back();
    if (!part.empty() && part != "." && part != "..") names.push_back(part);
  }
  key_ = absl::StrJoin(names, "/");
}

std::string Object::path() const { return Cat(scheme_, "://", bucket_, "/", key_); }

Object Object::Bucket() const { return Object(Cat(scheme_, "://", bucket_)); }

std::string Object::EscapedKey() const { return absl::StrReplaceAll(EscapeUrl(key_), {{"%2F", "/"}}); }

std::string Object::AsSource() const { return Cat("/", bucket_, "/", EscapedKey()); }

HttpResponse Object::Ask(std::string_view action, HttpRequest request, int tolerated) const {
  request.url = Cat("/", EscapedKey(), request.url.empty() ? "" : "?", request.url);
  // libcurl would call the body a form.
  if (request.method == "PUT" || request.method == "POST")
    request.headers.emplace_back("Content-Type: application/octet-stream");
  const auto ask = [&] {
    for (bool may_learn = true;; may_learn = false) {
      HttpRequest whole = request;
      provider_->Complete(bucket_, whole);
      HttpResponse response = Fetch(whole);
      if (response.is_success() || response.status == tolerated) return response;
      if (!may_learn || !provider_->Learn(bucket_, response)) ThrowRefusal(response, *provider_);
    }
  };
  return action.empty() ? ask() : InContext(ask, "cannot ", action, " '", path(), "'");
}

std::shared_future<std::string> InBackground(std::function<std::string()> request) {
  const auto task = std::make_shared<std::packaged_task<std::string()>>(std::move(request));
  std::shared_future<std::string> result = task->get_future();
  if (!Capture([&] { RunOnOwnThread([task] { (*task)(); }); }).ok()) (*task)();
  return result;
}

}  // namespace runnel
