#if defined(__x86_64__)
#define JUMP(target) "jmp " target "@PLT"
#elif defined(__aarch64__)
#define JUMP(target) "b " target
#else
#error "Add this processor's jump."
#endif

// clang-format off
#define FORWARD(name)                                   \
  __asm__(".pushsection .text\n"                        \
          ".balign 4\n"                                 \
          ".globl " #name "\n"                          \
          ".type " #name ", %function\n"                \
          ".symver inner_" #name ", " #name "@RUNNEL_0\n" \
          #name ": " JUMP("inner_" #name) "\n"          \
          ".size " #name ", . - " #name "\n"            \
          ".popsection");
// clang-format on

#include "functions.inc"
