#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace runnel {

// The least limit of this process's control groups, or else the machine's memory. `root` is for tests.
size_t AvailableMemory(const std::string& root = "");

// How much all tensors and scratch space may take together. The default, which 0 restores, leaves a tenth of
// the available memory for everything else.
void SetMemoryLimit(size_t bytes);
size_t MemoryLimit();

// Each thread reports its small blocks only now and then, so this may be off by 256 KB a thread.
int64_t MemoryInUse();

// For the allocator. A charge past the limit is undone, and throws RESOURCE_EXHAUSTED.
void ChargeMemory(size_t bytes);
void RefundMemory(size_t bytes);

}  // namespace runnel
