#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <cstdint>
#include <memory>

namespace runnel {

// Something that moves only when it is asked, such as a queue in shared memory. A worker that has run
// out of work asks for a moment, and so runs whatever arrives without waking anyone. Otherwise one watcher
// thread sleeps on the sources' descriptors.
class PollSource {
 public:
  enum class Armed : uint8_t {
    kYes,      // The descriptor will announce the next work.
    kHasWork,  // Poll again first.
    kNo,       // It waits for something that nothing announces.
  };

  virtual ~PollSource() = default;
  // Any thread may call these, and they never block. Poll tells whether anything moved.
  virtual bool Poll() = 0;
  virtual Armed Arm() = 0;
  virtual int descriptor() const = 0;
};

void AddPollSource(std::shared_ptr<PollSource> source);
void RemovePollSource(const PollSource& source);
// Call it when a source that was armed has begun to wait for something that nothing announces.
void RequestPolling();

// Whether threads poll for a moment before they sleep. It is off until it is set.
void AllowPolling(bool polls);
bool IsPollingAllowed();
// Polls until `has_work`, or until nothing has moved for `patience`. One thread at a time may call it.
void SpinUntil(absl::FunctionRef<bool()> has_work, std::chrono::nanoseconds patience);

}  // namespace runnel
