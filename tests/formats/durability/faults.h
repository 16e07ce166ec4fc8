#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace runnel::test {

enum class Fault : uint8_t { kNone, kKill, kFullDisk };

// After `calls` more system calls that change a file, the process dies or the disk is full from then on.
// Without `has_links`, the file system makes no hard links.
void ArrangeFault(Fault fault, int calls, bool has_links);

struct FolderChange {
  enum Kind : uint8_t { kName, kRemove, kFlush } kind;
  // For a flush it may be a file's.
  std::string path;
};

// The renames, removals and flushes that `work` makes, in order.
std::vector<FolderChange> RecordChanges(const std::function<void()>& work);

}  // namespace runnel::test
