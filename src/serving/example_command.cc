#include "serving/example_command.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "cluster/transport/ip_address.h"
#include "serving/protocols/rest.h"

namespace runnel::serving {
namespace {

constexpr size_t kLongestShownBody = 400;
constexpr std::chrono::seconds kTimeForExample(10);

bool NeedsNoEscape(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.'; }

std::string ShellWord(const std::string& text) {
  const bool is_plain =
      std::ranges::all_of(text, [](char c) { return NeedsNoEscape(c) || c == '/' || c == ':' || c == '%'; });
  return is_plain ? text : Cat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
}

std::string UrlWord(const std::string& text) {
  std::string word;
  for (const char& c : text)
    word += NeedsNoEscape(c) ? std::string(1, c) : "%" + absl::BytesToHexString({&c, 1});
  return word;
}

// Empty unless the model takes it.
std::string TriedExample(Servable& servable) {
  std::string body;
  Capture([&] {
    const ServedSignature& signature = servable.signatures().Get("", Code::kNotFound);
    const Invocation invocation = servable.Bind(signature, ExampleInputs(signature));
    if (servable.MayChangeState(signature.interface)) return;
    servable.Run(invocation, kTimeForExample);
    body = ExampleAsJson(signature);
  }).IgnoreError();
  return body;
}

}  // namespace

std::string CurlCommand(const ModelSet& models, const ServerSettings& settings,
                        const std::string& http_address) {
  const bool has_tls = !settings.tls_certificate.empty();
  std::string curl = "curl ";
  if (has_tls)
    curl += Cat("--cacert ",
                ShellWord(settings.tls_authority.empty() ? settings.tls_certificate : settings.tls_authority),
                " ");
  if (!settings.tls_authority.empty())
    curl += Cat("--cert ", ShellWord(settings.tls_certificate), " --key ", ShellWord(settings.tls_key), " ");
  const std::optional<IpAddress> ip = IpAddress::Parse(HostOf(http_address));
  const std::string address =
      ip && ip->is_wildcard() ? "localhost" + http_address.substr(http_address.rfind(':')) : http_address;
  const auto url = [&](const std::string& path) {
    return ShellWord(Cat(has_tls ? "https://" : "http://", address, path));
  };

  const std::vector<ModelReport> reports = models.ReportAll();
  std::shared_ptr<Servable> servable;
  if (reports.empty() || !Capture([&] { servable = models.Find({reports[0].traffic->name}); }).ok())
    return curl + url("/v2/health/ready");
  const std::string model = "/v1/models/" + UrlWord(servable->name());
  const std::string body = TriedExample(*servable);
  if (body.empty()) return curl + url(model + "/metadata");
  if (body.size() <= kLongestShownBody) return Cat(curl, url(model + ":predict"), " -d ", ShellWord(body));
  return Cat(curl, "-s ", url(model + "/example"), " | ", curl, url(model + ":predict"), " -d @-");
}

}  // namespace runnel::serving
