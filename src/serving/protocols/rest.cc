// Which URL leads where.

#include "serving/protocols/rest.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "cluster/server/operations/metrics.h"
#include "formats/compression.h"
#include "formats/json/writer.h"
#include "serving/protocols/open_inference.h"

namespace runnel::serving {
namespace {

// What a compressed body is taken for until it is inflated.
constexpr size_t kUsualCompression = 8;
constexpr size_t kLeastInflatedBytes = 64 << 10;

bool IsCompressed(const HttpCall& call) {
  return !call.content_encoding.empty() && call.content_encoding != "identity";
}

// What is left of a URL's path. Its own words may be in any case.
class UrlPath {
 public:
  explicit UrlPath(std::string_view path) : rest_(path) {}

  bool Is(std::string_view words) const { return absl::EqualsIgnoreCase(ToAbsl(rest_), ToAbsl(words)); }

  bool Take(std::string_view words) {
    if (!absl::StartsWithIgnoreCase(ToAbsl(rest_), ToAbsl(words))) return false;
    rest_.remove_prefix(words.size());
    return true;
  }

  std::string TakeName() {
    std::string name;
    while (!rest_.empty() && rest_[0] != '/' && rest_[0] != ':') {
      const bool is_escape = rest_.size() >= 3 && rest_[0] == '%' && absl::ascii_isxdigit(rest_[1]) &&
                             absl::ascii_isxdigit(rest_[2]);
      name += is_escape ? absl::HexStringToBytes(ToAbsl(rest_.substr(1, 2)))[0] : rest_[0];
      rest_.remove_prefix(is_escape ? 3 : 1);
    }
    Require(!name.empty(), "Malformed request: a model, version or label in the URL has no name");
    return name;
  }

  ModelChoice TakeModel() {
    std::string name = TakeName();
    if (Take("/versions/")) return ChoiceOfNames(std::move(name), TakeName());
    return {std::move(name), std::nullopt, Take("/labels/") ? TakeName() : ""};
  }

 private:
  std::string_view rest_;
};

void ReplyWithJson(HttpCall& call, std::string json, int status = 200) {
  call.Reply({status, std::move(json += '\n')});
}

// These return whether the path is theirs.

bool ServeHealth(const Host& host, HttpCall& call, const UrlPath& path) {
  if (path.Is("/v2/health/live")) {
    ReplyWithJson(call, R"({"live":true})");
  } else if (path.Is("/v2/health/ready")) {
    const bool is_ready = host.IsReady();
    ReplyWithJson(call, is_ready ? R"({"ready":true})" : R"({"ready":false})", is_ready ? 200 : 503);
  } else {
    return false;
  }
  return true;
}

bool ServePost(Host& host, const RestCall& call, UrlPath path) {
  std::unique_ptr<Inference> inference;
  if (path.Take("/v1/models/")) {
    ModelChoice choice = path.TakeModel();
    if (path.Is(":predict")) {
      inference = MakeRestPredict(host, call, std::move(choice));
    } else if (path.Is(":classify") || path.Is(":regress")) {
      inference = MakeRestExamples(host, call, std::move(choice),
                                   path.Is(":classify") ? Api::kClassify : Api::kRegress);
    }
  } else if (path.Take("/v2/models/")) {
    ModelChoice choice = path.TakeModel();
    if (path.Is("/infer")) inference = MakeRestInfer(host, call, std::move(choice));
  }
  if (inference == nullptr) return false;
  host.dispatcher.Serve(host.models, std::move(inference));
  return true;
}

// Empty if there is no such page.
std::string JsonPage(const ModelSet& models, UrlPath path) {
  if (path.Take("/v1/models/")) {
    const ModelChoice choice = path.TakeModel();
    if (path.Is("")) return StatusAsJson(models.Report(choice));
    if (path.Is("/metadata")) return MetadataAsJson(*models.Find(choice));
    if (path.Is("/example"))
      return ExampleAsJson(models.Find(choice)->signatures().Get("", Code::kFailedPrecondition));
  } else if (path.Take("/v2/models/")) {
    const ModelChoice choice = path.TakeModel();
    if (path.Is("")) return OpenModelAsJson(models, choice);
    if (path.Is("/ready"))
      return Cat("{\"name\":", JsonText(models.Find(choice)->name()), ",\"ready\":true}");
  } else if (path.Is("/v2") || path.Is("/v2/")) {
    return OpenServerAsJson();
  }
  return "";
}

}  // namespace

RestInference::RestInference(const Host& host, RestCall call, ModelChoice choice, Api kind)
    : call_(std::move(call)), most_bytes_(host.most_request_bytes) {
  model = std::move(choice);
  api = kind;
  entrance = Entrance::kRest;
  bytes = IsCompressed(*call_) ? std::max(kUsualCompression * call_->body.size(), kLeastInflatedBytes)
                               : call_->body.size();
  if (host.rest_timeout.count() > 0) deadline = Clock::now() + host.rest_timeout;
  caller = &call_->cancellation;
}

std::string RestInference::TakeBody() {
  std::string body = std::move(call_->body);
  if (!IsCompressed(*call_)) return body;
  const std::string encoding = absl::AsciiStrToLower(call_->content_encoding);
  Require(encoding == "gzip" || encoding == "deflate", "the body has the Content-Encoding '", encoding,
          "'; use gzip, deflate or none");
  const Status status =
      Capture([&] { body = Inflate(body, encoding == "gzip", static_cast<int64_t>(most_bytes_)); });
  if (status.ok()) return body;
  throw Error(status.code() == Code::kDataLoss ? Code::kInvalidArgument : status.code(),
              Cat("cannot inflate the body: ", status.message()));
}

void ServeRest(Host& host, const RestCall& call) {
  const std::string_view text = std::string_view(call->target).substr(0, call->target.find('?'));
  UrlPath path(text);
  const bool reads = call->method == "GET" || call->method == "HEAD";
  // Probes come from hosts that may call nothing else, and go on while the server stops.
  if (reads && ServeHealth(host, *call, path)) return;
  ThrowIfError(call->refusal);
  if (call->method == "POST" && ServePost(host, call, path)) return;
  if (call->method == "OPTIONS") return call->Reply({});
  if (reads && !host.metrics_path.empty() && text == host.metrics_path)
    return call->Reply({200, ModelMetrics(host), kMetricsType});
  if (std::string page = reads ? JsonPage(host.models, path) : ""; !page.empty())
    return ReplyWithJson(*call, std::move(page));
  throw Error(path.Take("/v1/") ? Code::kInvalidArgument : Code::kNotFound,
              Cat("Malformed request: ", call->method, " ", text,
                  "; try GET /v1/models/NAME, or POST /v1/models/NAME:predict"));
}

}  // namespace runnel::serving
