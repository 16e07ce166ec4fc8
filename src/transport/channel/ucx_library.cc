#include "transport/channel/ucx_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace runnel {
namespace {

void* Loaded(void* result) {
  if (result == nullptr) throw Unavailable("cannot load UCX: ", dlerror(), "; install libucx0");
  return result;
}

UcxLibrary Load() {
  void* const handle = Loaded(dlopen("libucp.so.0", RTLD_NOW));
  UcxLibrary library{};
#define RUNNEL_FIND(name) \
  library.name = reinterpret_cast<decltype(library.name)>(Loaded(dlsym(handle, #name)));
  RUNNEL_UCX_FUNCTIONS(RUNNEL_FIND)
#undef RUNNEL_FIND
  return library;
}

}  // namespace

const UcxLibrary& UcxLibrary::Get() {
  static const UcxLibrary library = Load();
  return library;
}

void UcxLibrary::Check(ucs_status_t status, const char* action) const {
  if (status != UCS_OK) throw Unavailable("UCX cannot ", action, ": ", ucs_status_string(status));
}

}  // namespace runnel
