#include "ops/text/icu_library.h"

#include "base/error.h"

namespace runnel {

IcuLibrary::IcuLibrary() {
  const SharedLibrary library("libicuuc.so." U_ICU_VERSION_SHORT, "libicu" U_ICU_VERSION_SHORT);
  RUNNEL_ICU_FUNCTIONS(RUNNEL_FIND_FUNCTION)
}

const IcuLibrary& IcuLibrary::Get() {
  static const IcuLibrary library;
  return library;
}

void IcuLibrary::Check(UErrorCode status, const char* action) const {
  if (status == U_MEMORY_ALLOCATION_ERROR) throw std::bad_alloc();
  if (U_FAILURE(status)) throw Internal("ICU cannot ", action, ": ", u_errorName(status));
}

}  // namespace runnel
