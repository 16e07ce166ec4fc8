#include "ops/text/icu_library.h"
#include "ops/text/map_elements.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// What is not a code point gives -1.
void UnicodeScript(KernelContext& c) {
  const IcuLibrary& icu = IcuLibrary::Get();
  MapElements<int32_t>(c, [&](int32_t point) {
    UErrorCode status = U_ZERO_ERROR;
    return static_cast<int32_t>(icu.uscript_getScript(point, &status));
  });
}

}  // namespace

void AddScriptOps(OpRegistry& ops) {
  ops.Add("UnicodeScript(input: int32) -> (output: int32) => {a}", UnicodeScript);
}

}  // namespace runnel
