// Google Cloud Storage, by its XML API, with Application Default Credentials.
#include <absl/strings/escaping.h>
#include <absl/strings/strip.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/object_storage/provider.h"
#include "base/per_process.h"
#include "base/timer.h"

namespace runnel {
namespace {

// Empty if it is missing. A parser's own error might quote a secret.
std::string TextMember(const nlohmann::json& json, const char* name) {
  return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
}

std::string SignWithRsa(const std::string& text, const std::string& pem) {
  const std::unique_ptr<BIO, int (*)(BIO*)> source(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                                   BIO_free);
  // With no password to offer, OpenSSL would ask the terminal for one.
  char password[] = "";
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      PEM_read_bio_PrivateKey(source.get(), nullptr, nullptr, password), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  size_t size = key ? EVP_PKEY_size(key.get()) : 0;
  std::string signature(size, '\0');
  Require(key && context &&
              EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) == 1 &&
              EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                             reinterpret_cast<const unsigned char*>(text.data()), text.size()) == 1,
          "its private_key cannot sign; make a new key");
  return signature.substr(0, size);
}

// The form that trades a file's credentials for a token, by RFC 7523 or RFC 6749.
std::string GrantFor(const nlohmann::json& file, const std::string& token_url) {
  const std::string type = TextMember(file, "type");
  if (type == "authorized_user") {
    std::string form = "grant_type=refresh_token";
    for (const char* name : {"client_id", "client_secret", "refresh_token"})
      form += Cat("&", name, "=", EscapeUrl(TextMember(file, name)));
    return form;
  }
  if (type != "service_account")
    throw Unimplemented("it is neither a service account's key nor an authorised user's; make one of those");
  const int64_t now = MicrosSince1970() / 1'000'000;
  const nlohmann::json header{{"alg", "RS256"}, {"typ", "JWT"}, {"kid", TextMember(file, "private_key_id")}};
  const nlohmann::json claims{{"iss", TextMember(file, "client_email")},
                              {"scope", "https://www.googleapis.com/auth/devstorage.read_write"},
                              {"aud", token_url},
                              {"iat", now},
                              {"exp", now + 3600}};
  const std::string signed_part =
      Cat(absl::WebSafeBase64Escape(header.dump()), ".", absl::WebSafeBase64Escape(claims.dump()));
  return Cat("grant_type=", EscapeUrl("urn:ietf:params:oauth:grant-type:jwt-bearer"),
             "&assertion=", signed_part, ".",
             absl::WebSafeBase64Escape(SignWithRsa(signed_part, TextMember(file, "private_key"))));
}

std::string AskForToken(HttpRequest request, std::chrono::seconds& lifetime) {
  request.attempts = 3;
  const HttpResponse response = Fetch(request);
  const nlohmann::json json = nlohmann::json::parse(response.body, nullptr, false);
  std::string token = TextMember(json, "access_token");
  if (token.empty())
    throw PermissionDenied("no token was granted: HTTP ", response.status, " ",
                           TextMember(json, "error").substr(0, 40));
  if (json.contains("expires_in") && json["expires_in"].is_number_unsigned())
    lifetime = std::chrono::seconds(std::min<uint64_t>(json["expires_in"].get<uint64_t>(), 3600));
  return token;
}

// Empty for anonymous requests.
std::string FindGoogleToken(std::chrono::seconds& lifetime) {
  if (std::string token = FromEnvironment("GOOGLE_AUTH_TOKEN_FOR_TESTING"); !token.empty()) return token;
  std::string path = FromEnvironment("GOOGLE_APPLICATION_CREDENTIALS");
  // An emulator gets no credentials that were not named for it.
  if (path.empty() && FromEnvironment("STORAGE_EMULATOR_HOST").empty()) {
    const std::string folder = FromEnvironment("CLOUDSDK_CONFIG");
    path = Cat(folder.empty() ? FromEnvironment("HOME") + "/.config/gcloud" : folder,
               "/application_default_credentials.json");
    if (bool exists = false; !Capture([&] { exists = FileExists(path); }).ok() || !exists) path.clear();
  }
  if (!path.empty()) {
    const auto trade = [&] {
      const nlohmann::json file = nlohmann::json::parse(ReadFile(path), nullptr, false);
      Require(file.is_object(), "it is not JSON");
      std::string url = TextMember(file, "token_uri");
      if (url.empty()) url = "https://oauth2.googleapis.com/token";
      const std::string form = GrantFor(file, url);
      return AskForToken({.method = "POST", .url = url, .body = form}, lifetime);
    };
    return InContext(trade, "the credentials in '", path, "'");
  }
  if (!MayAskInstanceMetadata()) return "";
  const std::string host = FromEnvironment("GCE_METADATA_HOST");
  const HttpRequest request{.url = Cat("http://", host.empty() ? "metadata.google.internal" : host,
                                       "/computeMetadata/v1/instance/service-accounts/default/token"),
                            .headers = {"Metadata-Flavor: Google"},
                            .avoids_proxies = true};
  return InContext([&] { return AskForToken(request, lifetime); }, "the instance's metadata");
}

class Google : public StorageProvider {
 public:
  void Complete(const std::string& bucket, HttpRequest& request) override {
    std::string root(absl::StripSuffix(FromEnvironment("STORAGE_EMULATOR_HOST"), "/"));
    if (root.empty()) root = "https://storage.googleapis.com";
    request.url.insert(0, Cat(root.find("://") == std::string::npos ? "http://" : "", root, "/", bucket));
    if (const std::string token = token_.Get(FindGoogleToken); !token.empty())
      request.headers.push_back("Authorization: Bearer " + token);
    if (request.body.empty()) return;
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (unsigned size = 0;
        EVP_Digest(request.body.data(), request.body.size(), digest, &size, EVP_md5(), nullptr) == 1)
      request.headers.push_back("Content-MD5: " +
                                absl::Base64Escape({reinterpret_cast<char*>(digest), size}));
  }

  bool Learn(const std::string& /*bucket*/, const HttpResponse& refusal) override {
    if (refusal.status == 401) token_.Forget();
    return refusal.status == 401;
  }

  std::string_view header_prefix() const override { return "x-goog-"; }
  uint64_t largest_copy() const override { return UINT64_MAX; }
  std::string_view credentials_advice() const override {
    return "check GOOGLE_APPLICATION_CREDENTIALS, or set RUNNEL_INSTANCE_METADATA=1 for the machine's "
           "account";
  }

 private:
  Renewed<std::string> token_;
};

}  // namespace

StorageProvider& GoogleStorage() { return PerProcess<Google>(); }

}  // namespace runnel
