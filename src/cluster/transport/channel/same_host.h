#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace runnel {

// Positive, and the same for the processes that can share memory and wake each other: those of one user, in
// one boot of a host, and in the same namespaces.
int32_t HostBusId();

// A few bytes for another such process. Reading them proves that the writer is one, which an id cannot.
class HostNote {
 public:
  // `challenge` is the reader's choice.
  HostNote(uint64_t challenge, std::string_view bytes);
  HostNote(const HostNote&) = delete;
  HostNote& operator=(const HostNote&) = delete;
  ~HostNote();

  int file() const { return file_; }

  // Throws unless that file of that process is a note for `challenge`.
  static std::string Read(int process, int file, uint64_t challenge);

 private:
  int file_;
};

}  // namespace runnel
