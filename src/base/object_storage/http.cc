#include "base/object_storage/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

#include "base/cancellation.h"
#include "base/hash.h"
#include "base/per_process.h"
#include "base/scheduler.h"
#include "base/shared_library.h"

namespace runnel {
namespace {

#define RUNNEL_CURL_FUNCTIONS(X) \
  X(curl_easy_cleanup)           \
  X(curl_easy_escape)            \
  X(curl_easy_getinfo)           \
  X(curl_easy_init)              \
  X(curl_easy_perform)           \
  X(curl_easy_reset)             \
  X(curl_easy_setopt)            \
  X(curl_easy_strerror)          \
  X(curl_easy_unescape)          \
  X(curl_free)                   \
  X(curl_global_init)            \
  X(curl_slist_append)           \
  X(curl_slist_free_all)

// libcurl brings thirty libraries with it, so it is loaded on first use.
struct CurlLibrary {
  CurlLibrary() {
    const SharedLibrary library("libcurl.so.4", "libcurl4");
    RUNNEL_CURL_FUNCTIONS(RUNNEL_FIND_FUNCTION)
    (curl_global_init)(CURL_GLOBAL_DEFAULT);
  }

  RUNNEL_CURL_FUNCTIONS(RUNNEL_DECLARE_FUNCTION)
};

const CurlLibrary& Curl() {
  static const CurlLibrary library;
  return library;
}

// A handle keeps its connections, so handles are used again.
class CurlHandles {
 public:
  using Lease = std::unique_ptr<CURL, void (*)(CURL*)>;

  Lease Take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.push_back(Curl().curl_easy_init());
    Lease lease(idle_.back(), [](CURL* handle) { PerProcess<CurlHandles>().GiveBack(handle); });
    idle_.pop_back();
    if (!lease) throw std::bad_alloc();
    return lease;
  }

 private:
  void GiveBack(CURL* handle) {
    constexpr size_t kMostIdle = 32;
    Curl().curl_easy_reset(handle);
    const std::lock_guard lock(mutex_);
    idle_.size() < kMostIdle ? idle_.push_back(handle) : Curl().curl_easy_cleanup(handle);
  }

  std::mutex mutex_;
  std::vector<CURL*> idle_;
};

long NumberFromEnvironment(const char* name, long otherwise) {
  const std::string text = FromEnvironment(name);
  long number = otherwise;
  Require(text.empty() || (absl::SimpleAtoi(text, &number) && number > 0), name,
          " must be a whole number above 0");
  return number;
}

void ThrowIfStepIsCancelled() {
  const Cancellation* cancellation = CurrentWork().cancellation;
  if (cancellation != nullptr && cancellation->cancelled()) throw Error(cancellation->reason());
}

// No exception may pass through libcurl, which takes a short count for a failure.
struct Transfer {
  static size_t OnBody(const char* bytes, size_t /*one*/, size_t count, Transfer* self) {
    std::string& body = self->response.body;
    return body.size() + count <= self->most_bytes && Capture([&] { body.append(bytes, count); }).ok() ? count
                                                                                                       : 0;
  }

  static size_t OnHeader(const char* bytes, size_t /*one*/, size_t count, Transfer* self) {
    const absl::string_view line(bytes, count);
    const size_t colon = line.find(':');
    if (colon == absl::string_view::npos) return count;
    const auto keep = [&] {
      self->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    };
    return Capture(keep).ok() ? count : 0;
  }

  static int OnProgress(void* /*unused*/, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                        curl_off_t /*sent*/) {
    return Capture(ThrowIfStepIsCancelled).ok() ? 0 : 1;
  }

  size_t most_bytes;
  HttpResponse response = {};
};

CURLcode FetchOnce(const HttpRequest& request, HttpResponse& response) {
  const CurlLibrary& curl = Curl();
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl.curl_slist_free_all);
  const auto add_header = [&](const std::string& line) {
    Require(line.find_first_of("\r\n") == std::string::npos, "a credential holds a line break; remove it");
    headers.reset(curl.curl_slist_append(headers.release(), line.c_str()));
  };
  std::ranges::for_each(request.headers, add_header);
  const CurlHandles::Lease handle = PerProcess<CurlHandles>().Take();
  const auto set = [&](CURLoption option, auto value) {
    (curl.curl_easy_setopt)(handle.get(), option, value);
  };
  const long patience = NumberFromEnvironment("RUNNEL_STORAGE_TIMEOUT", 30);
  Transfer transfer{request.most_bytes};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, patience);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, patience);
  set(CURLOPT_BUFFERSIZE, 256L << 10);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_HEADERFUNCTION, &Transfer::OnHeader);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::OnProgress);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (request.method == "PUT" || request.method == "POST") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  }
  if (request.avoids_proxies) set(CURLOPT_NOPROXY, "*");
  if (!request.authorities.empty()) set(CURLOPT_CAINFO, request.authorities.c_str());
  if (!request.signing_keys.empty()) {
    set(CURLOPT_AWS_SIGV4, Cat("aws:amz:", request.signing_region, ":s3").c_str());
    set(CURLOPT_USERPWD, request.signing_keys.c_str());
  }
  const CURLcode result = curl.curl_easy_perform(handle.get());
  long status = 0;
  (curl.curl_easy_getinfo)(handle.get(), CURLINFO_RESPONSE_CODE, &status);
  response = std::move(transfer.response);
  response.status = static_cast<int>(status);
  // S3 may report the failure of a copy or of a multipart upload after it has sent 200.
  if (response.is_success() && request.method != "GET" && response.body.find("<Error>") != std::string::npos)
    response.status = 500;
  return result;
}

bool IsTransient(CURLcode result, const HttpResponse& response) {
  constexpr CURLcode kLasting[] = {CURLE_PEER_FAILED_VERIFICATION, CURLE_SSL_CACERT_BADFILE,
                                   CURLE_UNSUPPORTED_PROTOCOL, CURLE_URL_MALFORMAT, CURLE_WRITE_ERROR};
  if (result != CURLE_OK) return std::ranges::count(kLasting, result) == 0;
  const int status = response.status;
  return status == 408 || status == 429 || (status >= 500 && status != 501) ||
         (status == 400 && XmlText(response.body, "Code") == "RequestTimeout");
}

void BackOff(long attempt, const HttpResponse& response) {
  using std::chrono::milliseconds;
  constexpr int64_t kLongestMs = 20'000;
  const int64_t ceiling = std::min<int64_t>(int64_t{100} << std::min(attempt, 10L), kLongestMs);
  int32_t asked = 0;
  if (!absl::SimpleAtoi(response.Header("retry-after"), &asked)) asked = 0;
  const auto wait =
      std::max(static_cast<int64_t>(RandomId() % ceiling), std::min(asked * int64_t{1000}, kLongestMs));
  for (milliseconds left(wait); left.count() > 0; left -= milliseconds(50)) {
    ThrowIfStepIsCancelled();
    std::this_thread::sleep_for(std::min(left, milliseconds(50)));
  }
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HttpResponse Fetch(const HttpRequest& request) {
  const long allowed = NumberFromEnvironment("RUNNEL_STORAGE_ATTEMPTS", 8);
  const long attempts = request.attempts > 0 ? std::min<long>(request.attempts, allowed) : allowed;
  for (long attempt = 1;; ++attempt) {
    HttpResponse response;
    const CURLcode result = FetchOnce(request, response);
    if (result != CURLE_OK) ThrowIfStepIsCancelled();
    if (attempt < attempts && IsTransient(result, response)) {
      BackOff(attempt, response);
      continue;
    }
    if (result == CURLE_OK) return response;
    throw Error(result == CURLE_OPERATION_TIMEDOUT ? Code::kDeadlineExceeded : Code::kUnavailable,
                Cat(result == CURLE_WRITE_ERROR ? "the reply is longer than was asked for"
                                                : Curl().curl_easy_strerror(result),
                    ", in attempt ", attempt, "; check the endpoint and the network"));
  }
}

std::string EscapeUrl(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, void (*)(void*)> escaped(
      Curl().curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), Curl().curl_free);
  Require(escaped != nullptr, "a name of ", text.size(), " bytes is too long");
  return escaped.get();
}

std::string UnescapeUrl(std::string_view text) {
  const std::string spaced = absl::StrReplaceAll(ToAbsl(text), {{"+", " "}});
  const std::unique_ptr<char, void (*)(void*)> plain(
      Curl().curl_easy_unescape(nullptr, spaced.c_str(), 0, nullptr), Curl().curl_free);
  if (!plain) throw std::bad_alloc();
  return plain.get();
}

std::vector<std::string> XmlTexts(std::string_view xml, std::string_view tag) {
  const std::string opening = Cat("<", tag, ">");
  const std::string closing = Cat("</", tag, ">");
  std::vector<std::string> texts;
  for (size_t first = 0, end = 0; (first = xml.find(opening, end)) != std::string_view::npos &&
                                  (end = xml.find(closing, first)) != std::string_view::npos;) {
    first += opening.size();
    texts.push_back(absl::StrReplaceAll(ToAbsl(xml.substr(first, end - first)), {{"&amp;", "&"},
                                                                                 {"&lt;", "<"},
                                                                                 {"&gt;", ">"},
                                                                                 {"&quot;", "\""},
                                                                                 {"&#34;", "\""},
                                                                                 {"&apos;", "'"},
                                                                                 {"&#39;", "'"}}));
  }
  return texts;
}

std::string XmlText(std::string_view xml, std::string_view tag) {
  std::vector<std::string> texts = XmlTexts(xml, tag);
  return texts.empty() ? "" : std::move(texts[0]);
}

std::string FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace runnel
