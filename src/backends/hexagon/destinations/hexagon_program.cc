#include "backends/hexagon/destinations/hexagon_program.h"

#ifdef RUNNEL_HEXAGON_PROGRAM
asm(".pushsection .rodata\n"
    "runnel_hexagon_begin: .incbin \"" RUNNEL_HEXAGON_PROGRAM
    "\"\n"
    "runnel_hexagon_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char runnel_hexagon_begin[];
extern "C" [[gnu::visibility("hidden")]] const char runnel_hexagon_end[];
#endif

namespace runnel {

std::string_view HexagonProgram() {
#ifdef RUNNEL_HEXAGON_PROGRAM
  return {runnel_hexagon_begin, runnel_hexagon_end};
#else
  return {};
#endif
}

}  // namespace runnel
