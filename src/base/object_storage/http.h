#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  // Each is "Name: value".
  std::vector<std::string> headers = {};
  std::string_view body = {};
  // If set, the request is signed for S3 in this region, with "KEY:SECRET".
  std::string signing_region = {};
  std::string signing_keys = {};
  // A file of authorities in place of the system's.
  std::string authorities = {};
  bool avoids_proxies = false;
  // A longer reply is an error.
  size_t most_bytes = 16 << 20;
  // 0 for as many as the user allows.
  int attempts = 0;
};

struct HttpResponse {
  // Empty if there is none. `name` is in lower case.
  std::string Header(const std::string& name) const;
  bool is_success() const { return status / 100 == 2; }

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

// Repeats a request that is lost, stalls, is throttled or meets a server's fault, with random exponential
// waits. Returns the last reply, or throws UNAVAILABLE or DEADLINE_EXCEEDED if there was none. No error holds
// any part of the request.
HttpResponse Fetch(const HttpRequest& request);

// All but letters, digits and "-._~" is escaped.
std::string EscapeUrl(std::string_view text);
std::string UnescapeUrl(std::string_view text);

// The text of each element `tag`, in the flat XML that object stores answer with.
std::vector<std::string> XmlTexts(std::string_view xml, std::string_view tag);
// That of the first, or nothing.
std::string XmlText(std::string_view xml, std::string_view tag);

// Empty if it is not set.
std::string FromEnvironment(const char* name);

}  // namespace runnel
