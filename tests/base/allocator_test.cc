#include "base/allocator.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>
#include <vector>

namespace runnel::test {
namespace {

TEST(Allocator, NeverGivesOneBlockToTwoThreads) {
  std::vector<std::jthread> threads(4);
  for (size_t index = 0; index < threads.size(); ++index) {
    threads[index] = std::jthread([index] {
      for (size_t round = 0; round < 20000; ++round) {
        const Scratch<size_t> blocks[] = {Scratch<size_t>(5000), Scratch<size_t>(5000),
                                          Scratch<size_t>(5000 + round % 3 * 90000)};
        for (size_t at = 0; at < 3; ++at) blocks[at][0] = 3 * index + at;
        if (round % 5000 == 0) ReleaseCachedBlocks();
        for (size_t at = 0; at < 3; ++at) ASSERT_EQ(blocks[at][0], 3 * index + at);
      }
    });
  }
}

// The main thread's heap is the only one whose top malloc_trim gives back.
TEST(Allocator, ReleasesThePagesOfAnotherThreadsHeap) {
  std::jthread([] {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t bytes = 16 * page;
    const auto is_resident = [&](char* block) {
      char* const middle = block + bytes / 2;
      unsigned char state = 0;
      return mincore(middle - reinterpret_cast<uintptr_t>(middle) % page, page, &state) == 0 &&
             (state & 1) != 0;
    };
    ReleaseCachedBlocks();
    std::array<char*, 64> blocks{};
    for (char*& block : blocks) block = static_cast<char*>(std::memset(AllocateBlock(bytes), 1, bytes));
    EXPECT_TRUE(std::ranges::all_of(blocks, is_resident));
    for (char* const block : blocks) FreeBlock(block, bytes);
    ReleaseCachedBlocks();
    EXPECT_EQ(std::ranges::count_if(blocks, is_resident), 0);
  }).join();
}

}  // namespace
}  // namespace runnel::test
