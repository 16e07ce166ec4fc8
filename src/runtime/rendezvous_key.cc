#include "runtime/rendezvous_key.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <charconv>

namespace runnel {
namespace {

template <class T>
bool ParseNumber(absl::string_view text, T& value, int base) {
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), value, base);
  return result.ec == std::errc() && result.ptr == text.end();
}

bool Parse(std::string_view key, ParsedKey& parsed) {
  const std::vector<absl::string_view> parts = absl::StrSplit(ToAbsl(key), absl::MaxSplits(';', 4));
  if (parts.size() != 5 || parts[3].empty()) return false;
  parsed.edge = {std::string(parts[0]), 0, std::string(parts[2]), std::string(parts[3])};
  const std::pair<absl::string_view, absl::string_view> position =
      absl::StrSplit(parts[4], absl::MaxSplits(':', 1));
  return absl::StartsWith(parts[0], "/job:") && absl::StartsWith(parts[2], "/job:") &&
         ParseNumber(parts[1], parsed.edge.send_incarnation, 16) &&
         ParseNumber(position.first, parsed.position.frame_id, 10) &&
         ParseNumber(position.second, parsed.position.iteration, 10);
}

}  // namespace

ParsedKey ParseRendezvousKey(std::string_view key) {
  ParsedKey parsed;
  Require(Parse(key, parsed), "invalid rendezvous key '", key,
          "'; its form is SEND_DEVICE;INCARNATION;RECV_DEVICE;TENSOR;FRAME:ITERATION");
  return parsed;
}

}  // namespace runnel
