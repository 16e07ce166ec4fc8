#pragma once

#include <clocale>
#include <cstdint>

namespace runnel {

// While it lives, the C library ignores the host's locale on this thread. Other threads are not affected.
class FixedLocale {
 public:
  // Both have the "C" locale's numbers, order and messages.
  enum Characters : uint8_t { kBytes, kUtf8 };

  explicit FixedLocale(Characters characters = kBytes);
  FixedLocale(const FixedLocale&) = delete;
  FixedLocale& operator=(const FixedLocale&) = delete;
  ~FixedLocale() { uselocale(outer_); }

 private:
  locale_t outer_;
};

}  // namespace runnel
