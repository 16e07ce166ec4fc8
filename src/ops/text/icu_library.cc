#include "ops/text/icu_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace runnel {
namespace {

void* Found(void* result) {
  if (result == nullptr)
    throw Unavailable("cannot load ICU: ", dlerror(), "; install libicu" U_ICU_VERSION_SHORT);
  return result;
}

IcuLibrary LoadIcu() {
  void* const handle = Found(dlopen("libicuuc.so." U_ICU_VERSION_SHORT, RTLD_NOW));
  IcuLibrary library{};
#define RUNNEL_QUOTE(name) #name
#define RUNNEL_FIND(name) \
  library.name = reinterpret_cast<decltype(library.name)>(Found(dlsym(handle, RUNNEL_QUOTE(name))));
  RUNNEL_ICU_FUNCTIONS(RUNNEL_FIND)
#undef RUNNEL_FIND
#undef RUNNEL_QUOTE
  return library;
}

}  // namespace

const IcuLibrary& IcuLibrary::Get() {
  static const IcuLibrary library = LoadIcu();
  return library;
}

void IcuLibrary::Check(UErrorCode status, const char* action) const {
  if (status == U_MEMORY_ALLOCATION_ERROR) throw std::bad_alloc();
  if (U_FAILURE(status)) throw Internal("ICU cannot ", action, ": ", u_errorName(status));
}

}  // namespace runnel
