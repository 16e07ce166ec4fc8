// S3, and the stores that speak its protocol, as AWS's own tools are told to find and enter them.
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <openssl/sha.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/object_storage/provider.h"
#include "base/per_process.h"

namespace runnel {
namespace {

// The settings of the chosen profile, from both files.
class AwsProfile {
 public:
  AwsProfile() {
    const std::string asked = FromEnvironment("AWS_PROFILE");
    const std::string name = asked.empty() ? "default" : asked;
    const bool has_config = Read("AWS_CONFIG_FILE", "config", name == "default" ? name : "profile " + name);
    const bool has_keys = Read("AWS_SHARED_CREDENTIALS_FILE", "credentials", name);
    if (!asked.empty() && !has_config && !has_keys)
      throw FailedPrecondition("AWS_PROFILE names '", asked, "', which is in neither of AWS's files; add it");
  }

  // The first variable that is set, or else the profile's value.
  std::string Get(std::initializer_list<const char*> variables, const std::string& key) const {
    for (const char* variable : variables) {
      if (std::string value = FromEnvironment(variable); !value.empty()) return value;
    }
    const auto found = values_.find(key);
    return found != values_.end() ? found->second : "";
  }

 private:
  bool Read(const char* variable, std::string_view usual_name, const std::string& section) {
    std::string path = FromEnvironment(variable);
    if (path.empty()) path = Cat(FromEnvironment("HOME"), "/.aws/", usual_name);
    std::string text;
    if (!Capture([&] { text = ReadFile(path); }).ok()) return false;
    bool is_inside = false;
    bool was_found = false;
    for (absl::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
      line = absl::StripAsciiWhitespace(line);
      if (absl::ConsumePrefix(&line, "[")) {
        was_found |= is_inside = absl::StripAsciiWhitespace(line.substr(0, line.find(']'))) == section;
      } else if (const size_t equals = line.find('='); is_inside && equals != absl::string_view::npos) {
        values_[absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)))] =
            std::string(absl::StripAsciiWhitespace(line.substr(equals + 1)));
      }
    }
    return was_found;
  }

  std::map<std::string, std::string> values_;
};

struct AwsKeys {
  std::string id;
  std::string secret;
  std::string token;
};

struct AwsSettings {
  std::string endpoint;
  std::string region;
  std::string authorities;
  // Empty for anonymous requests.
  AwsKeys keys;
};

std::string AskForKeys(HttpRequest request, std::string_view whom) {
  request.attempts = 3;
  HttpResponse response = InContext([&] { return Fetch(request); }, "cannot get credentials from ", whom);
  if (!response.is_success())
    throw PermissionDenied(whom, " gives no credentials: HTTP ", response.status, " ",
                           XmlText(response.body, "Code"));
  return std::move(response.body);
}

AwsKeys KeysFromJson(const std::string& text) {
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, false);
  const auto field = [&](const char* name) {
    return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
  };
  return {field("AccessKeyId"), field("SecretAccessKey"), field("Token")};
}

std::string TokenIn(const std::string& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path)));
}

// As on EKS with a service account's role.
AwsKeys KeysOfWebIdentity(const AwsProfile& profile, const AwsSettings& settings,
                          const std::string& token_file) {
  std::string url = profile.Get({"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}, "endpoint_url");
  if (url.empty()) url = Cat("https://sts.", settings.region, ".amazonaws.com/");
  const std::string session = profile.Get({"AWS_ROLE_SESSION_NAME"}, "role_session_name");
  const std::string form = Cat("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleSessionName=",
                               EscapeUrl(session.empty() ? "runnel" : session),
                               "&RoleArn=", EscapeUrl(profile.Get({"AWS_ROLE_ARN"}, "role_arn")),
                               "&WebIdentityToken=", EscapeUrl(TokenIn(token_file)));
  const std::string xml =
      AskForKeys({.method = "POST", .url = url, .body = form, .authorities = settings.authorities}, "STS");
  return {XmlText(xml, "AccessKeyId"), XmlText(xml, "SecretAccessKey"), XmlText(xml, "SessionToken")};
}

// As on ECS, SageMaker and with EKS Pod Identity.
AwsKeys KeysOfContainer(const std::string& url) {
  HttpRequest request{.url = url, .avoids_proxies = true};
  const std::string file = FromEnvironment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      file.empty() ? FromEnvironment("AWS_CONTAINER_AUTHORIZATION_TOKEN") : TokenIn(file);
  if (!token.empty()) request.headers.push_back("Authorization: " + token);
  return KeysFromJson(AskForKeys(request, "the container's endpoint"));
}

AwsKeys KeysOfInstance() {
  std::string root(absl::StripSuffix(FromEnvironment("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/"));
  if (root.empty()) root = "http://169.254.169.254";
  constexpr std::string_view kWhom = "the instance's metadata";
  const std::string token = AskForKeys({.method = "PUT",
                                        .url = root + "/latest/api/token",
                                        .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 60"},
                                        .avoids_proxies = true},
                                       kWhom);
  HttpRequest request{.url = root + "/latest/meta-data/iam/security-credentials/",
                      .headers = {"X-aws-ec2-metadata-token: " + token},
                      .avoids_proxies = true};
  const std::string roles = AskForKeys(request, kWhom);
  request.url += roles.substr(0, roles.find('\n'));
  return KeysFromJson(AskForKeys(request, kWhom));
}

AwsKeys FindKeys(const AwsProfile& profile, const AwsSettings& settings) {
  if (const std::string id = FromEnvironment("AWS_ACCESS_KEY_ID"); !id.empty())
    return {id, FromEnvironment("AWS_SECRET_ACCESS_KEY"), FromEnvironment("AWS_SESSION_TOKEN")};
  if (const std::string file = profile.Get({"AWS_WEB_IDENTITY_TOKEN_FILE"}, "web_identity_token_file");
      !file.empty())
    return KeysOfWebIdentity(profile, settings, file);
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (profile.Get({}, key).empty()) continue;
    throw Unimplemented("the AWS profile has ", key,
                        "; set the variables that `aws configure export-credentials` gives");
  }
  if (const std::string id = profile.Get({}, "aws_access_key_id"); !id.empty())
    return {id, profile.Get({}, "aws_secret_access_key"), profile.Get({}, "aws_session_token")};
  if (const std::string path = FromEnvironment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
      path.starts_with('/'))
    return KeysOfContainer("http://169.254.170.2" + path);
  if (const std::string url = FromEnvironment("AWS_CONTAINER_CREDENTIALS_FULL_URI"); !url.empty())
    return KeysOfContainer(url);
  return MayAskInstanceMetadata() ? KeysOfInstance() : AwsKeys();
}

// Temporary keys are good for at least five minutes from when they are given out.
AwsSettings FindAwsSettings(std::chrono::seconds& /*lifetime*/) {
  const AwsProfile profile;
  AwsSettings settings{
      std::string(absl::StripSuffix(
          profile.Get({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"}, "endpoint_url"), "/")),
      profile.Get({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region"),
      profile.Get({"AWS_CA_BUNDLE"}, "ca_bundle")};
  if (settings.region.empty()) settings.region = "us-east-1";
  // TensorFlow I/O takes a bare host.
  if (!settings.endpoint.empty() && settings.endpoint.find("://") == std::string::npos)
    settings.endpoint.insert(0, FromEnvironment("S3_USE_HTTPS") == "0" ? "http://" : "https://");
  settings.keys = FindKeys(profile, settings);
  return settings;
}

class Amazon : public StorageProvider {
 public:
  void Complete(const std::string& bucket, HttpRequest& request) override {
    const AwsSettings settings = settings_.Get(FindAwsSettings);
    const std::string region = RegionOf(bucket).value_or(settings.region);
    const std::string host =
        Cat("s3.", region, region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
    // AWS's certificates do not cover a bucket with a dot in its name as a host.
    request.url.insert(0, !settings.endpoint.empty()              ? Cat(settings.endpoint, "/", bucket)
                          : bucket.find('.') != std::string::npos ? Cat("https://", host, "/", bucket)
                                                                  : Cat("https://", bucket, ".", host));
    request.authorities = settings.authorities;
    if (settings.keys.id.empty()) return;
    request.signing_region = region;
    request.signing_keys = Cat(settings.keys.id, ":", settings.keys.secret);
    // libcurl signs this header, but leaves it to its caller.
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256(reinterpret_cast<const unsigned char*>(request.body.data()), request.body.size(), digest);
    request.headers.push_back("x-amz-content-sha256: " +
                              absl::BytesToHexString({reinterpret_cast<char*>(digest), sizeof(digest)}));
    if (!settings.keys.token.empty())
      request.headers.push_back("x-amz-security-token: " + settings.keys.token);
  }

  bool Learn(const std::string& bucket, const HttpResponse& refusal) override {
    if (refusal.status != 301 && refusal.status != 307 && refusal.status != 400 && refusal.status != 403)
      return false;
    std::string region = refusal.Header("x-amz-bucket-region");
    if (region.empty()) region = XmlText(refusal.body, "Region");
    if (!region.empty() &&
        std::ranges::all_of(region, [](char c) { return absl::ascii_isalnum(c) || c == '-'; })) {
      const std::lock_guard lock(mutex_);
      regions_[bucket] = region;
    }
    // The keys may have lapsed.
    settings_.Forget();
    return true;
  }

  std::string_view header_prefix() const override { return "x-amz-"; }
  uint64_t largest_copy() const override { return uint64_t{1} << 30; }
  std::string_view credentials_advice() const override {
    return "check AWS_ACCESS_KEY_ID or ~/.aws/credentials, or set RUNNEL_INSTANCE_METADATA=1 for the "
           "machine's role";
  }

 private:
  std::optional<std::string> RegionOf(const std::string& bucket) {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(bucket);
    return found != regions_.end() ? std::optional(found->second) : std::nullopt;
  }

  Renewed<AwsSettings> settings_;
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;
};

}  // namespace

StorageProvider& AmazonStorage() { return PerProcess<Amazon>(); }

}  // namespace runnel
