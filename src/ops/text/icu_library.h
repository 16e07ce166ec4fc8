#pragma once

#include <unicode/ucnv.h>
#include <unicode/uscript.h>
#include <unicode/ustring.h>

#include "base/shared_library.h"

namespace runnel {

#define RUNNEL_ICU_FUNCTIONS(X)    \
  X(UCNV_TO_U_CALLBACK_SUBSTITUTE) \
  X(u_errorName)                   \
  X(u_strFromUTF8WithSub)          \
  X(u_strToLower)                  \
  X(u_strToUTF8)                   \
  X(u_strToUpper)                  \
  X(ucnv_close)                    \
  X(ucnv_getNextUChar)             \
  X(ucnv_open)                     \
  X(ucnv_resetToUnicode)           \
  X(ucnv_setToUCallBack)           \
  X(uscript_getScript)

// ICU's tables take 30 MB and few graphs need them, so it is loaded on first use. Its headers append its
// version to each name, here as well.
struct IcuLibrary {
  // Throws UNAVAILABLE if it is not installed.
  static const IcuLibrary& Get();
  // Throws unless `status` is a success or a warning.
  void Check(UErrorCode status, const char* action) const;

  RUNNEL_ICU_FUNCTIONS(RUNNEL_DECLARE_FUNCTION)

 private:
  IcuLibrary();
};

}  // namespace runnel
