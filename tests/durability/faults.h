#pragma once

#include <cstdint>

namespace runnel::test {

enum class Fault : uint8_t { kNone, kKill, kFullDisk };

// After `calls` more system calls that change a file, the process dies or the disk is full from then on.
// Without `has_links`, the file system makes no hard links.
void ArrangeFault(Fault fault, int calls, bool has_links);

}  // namespace runnel::test
