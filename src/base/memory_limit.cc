#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/cgroup.h"
#include "base/error.h"

namespace runnel {
namespace {

constexpr int64_t kMostUnreported = 256 << 10;

std::atomic<size_t> chosen_limit{0};
std::atomic<int64_t> reported{0};
thread_local int64_t unreported = 0;

// What a thread leaves unreported would otherwise add up over the threads that come and go.
void ReportAtThreadExit() {
  thread_local const struct Reporter {
    ~Reporter() { reported += std::exchange(unreported, 0); }
  } reporter;
}

[[noreturn]] void Refuse(size_t bytes) {
  throw ResourceExhausted("cannot allocate ", bytes, " bytes, since tensors take ",
                          std::max<int64_t>(0, MemoryInUse()), " of the ", MemoryLimit(),
                          " that they may; use smaller tensors, or raise --memory-limit");
}

}  // namespace

size_t AvailableMemory(const std::string& root) {
  size_t least = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : CgroupFolders("memory", root)) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      for (const uint64_t limit : ReadCgroupNumbers(folder + file)) least = std::min<size_t>(least, limit);
    }
  }
  return least;
}

void SetMemoryLimit(size_t bytes) { chosen_limit = bytes; }

size_t MemoryLimit() {
  if (const size_t chosen = chosen_limit.load(std::memory_order_relaxed); chosen != 0) return chosen;
  static const size_t usual = AvailableMemory() / 10 * 9;
  return usual;
}

int64_t MemoryInUse() { return reported.load(std::memory_order_relaxed); }

void ChargeMemory(size_t bytes) {
  if (bytes > INT64_MAX / 4 || (bytes > kMostUnreported && bytes > MemoryLimit())) Refuse(bytes);
  if (unreported == 0) ReportAtThreadExit();
  if ((unreported += static_cast<int64_t>(bytes)) <= kMostUnreported) return;
  const int64_t news = std::exchange(unreported, 0);
  if (std::cmp_less_equal(reported.fetch_add(news, std::memory_order_relaxed) + news, MemoryLimit())) return;
  reported -= static_cast<int64_t>(bytes);
  Refuse(bytes);
}

void RefundMemory(size_t bytes) {
  if (unreported == 0) ReportAtThreadExit();
  if ((unreported -= static_cast<int64_t>(bytes)) < -kMostUnreported)
    reported.fetch_add(std::exchange(unreported, 0), std::memory_order_relaxed);
}

bool HasRoomFor(double bytes) {
  return bytes <= kMostUnreported ||
         bytes + static_cast<double>(MemoryInUse()) <= static_cast<double>(MemoryLimit());
}

void CheckRoomFor(double bytes) {
  if (!HasRoomFor(bytes)) Refuse(static_cast<size_t>(std::min(bytes, 0x1p63)));
}

void AppendWithinLimit(std::string& text, std::string_view more) {
  // A string that outgrows its block at least doubles, and holds both blocks while it moves.
  if (const size_t size = text.size() + more.size(); size > text.capacity())
    CheckRoomFor(static_cast<double>(text.capacity() + std::max(size, 2 * text.capacity())));
  text += more;
}

}  // namespace runnel
