#pragma once

#include <gtest/gtest.h>
#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

namespace runnel::test {

inline int64_t ThreadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

inline int64_t AllocatedBytes() {
  const struct mallinfo2 use = mallinfo2();
  return static_cast<int64_t>(use.uordblks + use.hblkhd);
}

// The first cycles start the pools and fill the caches.
inline void ExpectFlatOverCycles(int cycles, const std::function<void()>& cycle) {
  for (int warm = 0; warm < 20; ++warm) cycle();
  const int64_t threads = ThreadCount();
  const int64_t bytes = AllocatedBytes();
  for (int done = 0; done < cycles && !::testing::Test::HasFailure(); ++done) cycle();
  EXPECT_LE(ThreadCount(), threads);
  EXPECT_LT(AllocatedBytes() - bytes, 100'000);
}

// The last `count` elements of an npy file of floats.
inline std::vector<float> ReadFloats(const std::string& path, int64_t count) {
  std::vector<float> values(count);
  const auto bytes = count * static_cast<int64_t>(sizeof(float));
  std::ifstream(path, std::ios::binary)
      .seekg(-bytes, std::ios::end)
      .read(reinterpret_cast<char*>(values.data()), bytes);
  return values;
}

}  // namespace runnel::test
