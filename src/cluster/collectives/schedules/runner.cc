#include "cluster/collectives/schedules/runner.h"

#include <algorithm>
#include <atomic>

#include "base/float_mode.h"
#include "base/scheduler.h"
#include "kernels/cast.h"
#include "kernels/plain_loops.h"
#include "kernels/reduce.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// The thread that brings more than this is needed for other messages.
constexpr size_t kMostInlineBytes = 1 << 20;

BinaryLoop FindMergeLoop(CollectiveCall::Merge merge, DType dtype) {
  constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kProduct, Reduction::kMax,
                                       Reduction::kMin};
  return FindReducer(kReductions[merge], dtype).combine;
}

BinaryLoop FindDivisionLoop(DType dtype) {
  if (const BinaryLoop loop = FindVectorLoop(VectorBinary::kDiv, dtype)) return loop;
  return Dispatch<Join<FloatTypes, IndexTypes>>(
      dtype, []<class T>() -> BinaryLoop { return PlainBinaryLoop<T, std::decay_t<decltype(kQuotient)>>; });
}

class ScheduleRun : public std::enable_shared_from_this<ScheduleRun> {
 public:
  ScheduleRun(Schedule schedule, const CollectiveCall& call, std::shared_ptr<Links> links,
              Rendezvous::Received done)
      : schedule_(std::move(schedule)),
        input_(call.input),
        output_(call.output),
        links_(std::move(links)),
        done_(std::move(done)) {
    const DType dtype = output_.dtype();
    if (call.kind == CollectiveCall::kAllReduce || call.kind == CollectiveCall::kReduceScatter)
      merge_ = FindMergeLoop(call.merge, dtype);
    if (!call.divides) return;
    divide_ = FindDivisionLoop(dtype);
    divisor_ = CastTo(dtype, Tensor::Scalar(call.group.size));
  }

  void Start() {
    open_ += std::ssize(schedule_);
    for (const Lane& lane : schedule_) Advance(lane, 0);
    EndOne({});
  }

 private:
  void Advance(const Lane& lane, size_t next) {
    const FloatMode mode;
    const Status status = Capture([&] {
      for (; next < lane.size() && !has_ended_; ++next) {
        const Action& action = lane[next];
        if (action.kind == Action::kReceive || action.kind == Action::kAccumulate) return Receive(lane, next);
        Perform(action);
      }
      EndOne({});
    });
    if (!status.ok()) EndOne(status);
  }

  void Perform(const Action& action) {
    if (action.kind == Action::kSendInput) return Send(action, input_.View(action.input, {action.count}));
    if (action.kind == Action::kSendOutput) return Send(action, output_.View(action.output, {action.count}));
    char* const out = OutputOf(action);
    if (action.kind == Action::kFinish) {
      if (divide_ != nullptr) divide_(out, divisor_.raw(), out, action.count, Repeat::kRight);
      return;
    }
    const char* const in = static_cast<const char*>(input_.raw()) + action.input * element_bytes_;
    if (action.kind == Action::kMergeInput) return merge_(out, in, out, action.count, Repeat::kNeither);
    std::copy_n(in, action.count * element_bytes_, out);
  }

  void Send(const Action& action, Tensor elements) {
    ++open_;
    links_->Send(action.peer, action.key, std::move(elements),
                 [self = shared_from_this()](const Status& status) { self->EndOne(status); });
  }

  void Receive(const Lane& lane, size_t index) {
    const Action& action = lane[index];
    Tensor place = action.kind == Action::kReceive ? output_.View(action.output, {action.count})
                                                   : Tensor(output_.dtype(), {action.count});
    links_->Receive(action.peer, action.key, std::move(place),
                    [self = shared_from_this(), &lane, index](const Status& status, const Tensor& elements) {
                      if (!status.ok()) return self->EndOne(status);
                      if (elements.byte_size() <= kMostInlineBytes)
                        return self->OnReceived(lane, index, elements);
                      RunSoon([self, &lane, index, elements] { self->OnReceived(lane, index, elements); });
                    });
  }

  void OnReceived(const Lane& lane, size_t index, const Tensor& elements) {
    const FloatMode mode;
    const Action& action = lane[index];
    if (elements.dtype() != output_.dtype() || elements.elements() != action.count) {
      return EndOne(Internal("rank ", action.peer, " sent ", elements, " where ", action.count, " of ",
                             output_.dtype(), " were expected; give every member the same shape and dtype")
                        .status());
    }
    char* const out = OutputOf(action);
    if (action.kind == Action::kAccumulate) {
      merge_(out, elements.raw(), out, action.count, Repeat::kNeither);
    } else if (elements.raw() != out) {
      std::copy_n(static_cast<const char*>(elements.raw()), elements.byte_size(), out);
    }
    Advance(lane, index + 1);
  }

  char* OutputOf(const Action& action) {
    return static_cast<char*>(output_.mutable_raw()) + action.output * element_bytes_;
  }

  void EndOne(const Status& status) {
    if ((status.ok() && --open_ > 0) || has_ended_.exchange(true)) return;
    std::exchange(done_, nullptr)(status, status.ok() ? std::move(output_) : Tensor());
  }

  const Schedule schedule_;
  const Tensor input_;
  Tensor output_;
  const size_t element_bytes_ = PlainSize(output_.dtype());
  BinaryLoop merge_ = nullptr;
  BinaryLoop divide_ = nullptr;
  Tensor divisor_;
  const std::shared_ptr<Links> links_;
  Rendezvous::Received done_;
  // The lanes and sends that have not ended, and one for Start.
  std::atomic<int64_t> open_{1};
  std::atomic<bool> has_ended_{false};
};

}  // namespace

void RunSchedule(Schedule schedule, const CollectiveCall& call, std::shared_ptr<Links> links,
                 Rendezvous::Received done) {
  std::make_shared<ScheduleRun>(std::move(schedule), call, std::move(links), std::move(done))->Start();
}

}  // namespace runnel
