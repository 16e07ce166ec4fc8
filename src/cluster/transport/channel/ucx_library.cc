#include "cluster/transport/channel/ucx_library.h"

#include <unistd.h>

#include <vector>

#include "base/error.h"

namespace runnel {
namespace {

constexpr char kPackage[] = "libucx0";

// libucs installs handlers for SIGSEGV, SIGHUP and others in its constructor, and only variables can stop
// that. setenv would race with the host's getenv and leave them behind, so the constructor is shown a longer
// copy of the environment, and the host's own is never written.
void LoadUcsQuietly() {
  static constexpr std::string_view kDefaults[] = {"UCX_HANDLE_ERRORS=none", "UCX_DEBUG_SIGNO=0",
                                                   "UCX_MEM_EVENTS=n", "UCX_LOG_LEVEL=error",
                                                   "UCX_LOG_FILE=stderr"};
  // It is never freed, since another thread may be reading it.
  static auto& copy = *new std::vector<char*>;
  char** const original = environ;
  for (char** entry = original; entry != nullptr && *entry != nullptr; ++entry) copy.push_back(*entry);
  // getenv finds the first, so the user's own values hold.
  for (const std::string_view entry : kDefaults) copy.push_back(const_cast<char*>(entry.data()));
  copy.push_back(nullptr);
  environ = copy.data();
  const Status loaded = Capture([] { SharedLibrary("libucs.so.0", kPackage); });
  // If the host has added a variable meanwhile, libc may have freed the original.
  if (environ == copy.data()) environ = original;
  ThrowIfError(loaded);
}

}  // namespace

UcxLibrary::UcxLibrary() {
  static const Status quiet = Capture(LoadUcsQuietly);
  ThrowIfError(quiet);
  const SharedLibrary library("libucp.so.0", kPackage);
  RUNNEL_UCX_FUNCTIONS(RUNNEL_FIND_FUNCTION)
}

const UcxLibrary& UcxLibrary::Get() {
  static const UcxLibrary library;
  return library;
}

void UcxLibrary::Check(ucs_status_t status, const char* action) const {
  if (status != UCS_OK) throw Unavailable("UCX cannot ", action, ": ", ucs_status_string(status));
}

}  // namespace runnel
