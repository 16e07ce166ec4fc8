#include "runnel/threads.h"

#include "base/caller_cancellation.h"
#include "base/scheduler.h"
#include "runnel/threads_c.h"

namespace runnel::v1 {

void SetThreads(int threads) noexcept { SetThreadCount(threads); }
int Threads() noexcept { return ThreadCount(); }

struct Canceller::State {
  std::shared_ptr<Cancellation> own = std::make_shared<Cancellation>();
  std::shared_ptr<Cancellation> hidden = SetCallerCancellation(own);
};

Canceller::Canceller() : state_(std::make_unique<State>()) {}
Canceller::~Canceller() { SetCallerCancellation(std::move(state_->hidden)); }

void Canceller::Cancel() const noexcept {
  // The step may end, and its thread destroy this, before the call returns.
  const std::shared_ptr<Cancellation> own = state_->own;
  own->Cancel(Cancelled("the caller has cancelled the step").status());
}

}  // namespace runnel::v1

struct Runnel_Canceller : runnel::v1::Canceller {};

void Runnel_SetThreads(int threads) { runnel::v1::SetThreads(threads); }
int Runnel_Threads() { return runnel::v1::Threads(); }

Runnel_Canceller* Runnel_NewCanceller() {
  try {
    return new Runnel_Canceller;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void Runnel_Cancel(const Runnel_Canceller* canceller) {
  if (canceller != nullptr) canceller->Cancel();
}

void Runnel_DeleteCanceller(Runnel_Canceller* canceller) { delete canceller; }
