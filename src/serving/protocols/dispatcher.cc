#include "serving/protocols/dispatcher.h"

namespace runnel::serving {
namespace {

// A larger request is decoded by a worker, and only once the queue has taken it.
constexpr size_t kMostBytesDecodedAtOnce = 16 << 10;
// A shorter run stays on the thread that read its request.
constexpr std::chrono::duration<float> kBriefRun = std::chrono::microseconds(200);
constexpr std::chrono::duration<float> kCostOfHandingOver = std::chrono::microseconds(20);
// A shorter run would end before a sleeping worker could help it.
constexpr std::chrono::microseconds kTooBriefToShare(100);

// One request, from the choice of its version until its work has ended.
class Flight : public std::enable_shared_from_this<Flight> {
 public:
  Flight(std::unique_ptr<Inference> inference, std::shared_ptr<Servable> servable,
         std::shared_ptr<const void> count)
      : count_(std::move(count)), servable_(std::move(servable)), inference_(std::move(inference)) {}
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;
  ~Flight() {
    if (token_ != Cancellation::kAlreadyCancelled) inference_->caller->Unsubscribe(token_);
    if (is_admitted_) queue().Release(inference_->bytes);
  }

  void Begin() {
    if (inference_->bytes <= kMostBytesDecodedAtOnce && !queue().has_backlog() && !Decode()) return;
    const auto time = endpoint_ != nullptr ? endpoint_->ExpectTime(input_bytes_) : kBriefRun;
    // A thread that does little but run hands its requests over, until the workers have caught up.
    thread_local Clock::time_point last_run_ended;
    const bool is_calm = queue().CountAdmitted() == 0 && 2 * (arrival_ - last_run_ended) > time;
    if (time < (is_calm ? kBriefRun : kCostOfHandingOver)) {
      // With no place for a helper, none is woken.
      static ThreadBudget alone{.limit = 0};
      const BudgetScope counted(time < kTooBriefToShare ? &alone : nullptr);
      Run();
      last_run_ended = Clock::now();
    } else {
      const Status admission = queue().Admit(inference_->bytes, inference_->deadline);
      if (!admission.ok()) return Answer(admission);
      is_admitted_ = true;
      ticket_ = queue().Push([self = shared_from_this()] {
        if (self->endpoint_ != nullptr || self->Decode()) self->Run();
      });
    }
    if (!is_answered_) WatchCaller();
  }

 private:
  RequestQueue& queue() const { return *servable_->traffic().queue; }

  bool Decode() {
    const Status status = Capture([&] { invocation_ = inference_->Decode(*servable_); });
    endpoint_ = invocation_.endpoint;
    input_bytes_ = invocation_.CountBytes();
    if (!status.ok()) Answer(status);
    return status.ok();
  }

  void Run() {
    const auto conclude = [self = shared_from_this(), start = Clock::now()](
                              const Status& status, const std::vector<Tensor>& outputs) {
      self->Conclude(start, status, outputs);
    };
    const Status refusal = Capture([&] {
      servable_->Start(std::move(invocation_), {shared_from_this(), &step_}, conclude);
    });
    if (!refusal.ok()) Answer(refusal);
  }

  void Conclude(Clock::time_point start, Status status, const std::vector<Tensor>& outputs) {
    if (status.ok() && !is_answered_) {
      servable_->statistics().runs(inference_->api).Add(Clock::now() - start);
      status = Capture([&] { inference_->Encode(*servable_, *endpoint_, outputs); });
    }
    // A run that failed early says nothing of the next.
    if (status.ok()) endpoint_->NoteTime(input_bytes_, Clock::now() - start);
    Answer(status);
  }

  void WatchCaller() {
    const auto abandon = [weak = weak_from_this()](const Status& reason) {
      const std::shared_ptr<Flight> self = weak.lock();
      if (self == nullptr || self->is_answered_) return;
      self->Answer(reason);
      self->queue().Abandon(self->ticket_);
      self->step_.cancellation.Cancel(reason);
    };
    token_ = inference_->caller->Subscribe(abandon);
    if (token_ == Cancellation::kAlreadyCancelled) return abandon(inference_->caller->reason());
    if (inference_->deadline == Clock::time_point::max()) return;
    timer_.emplace(inference_->deadline - Clock::now(), [abandon] {
      abandon(absl::DeadlineExceededError(
          "the request ran out of time; raise its deadline, or the server's timeout"));
    });
  }

  // Only the first counts. The figures come before the reply, so that its caller can find it among them.
  void Answer(const Status& status) {
    if (is_answered_.exchange(true)) return;
    servable_->traffic().statistics.answers.Add(status.code());
    if (!status.ok()) return inference_->Fail(status);
    servable_->statistics().requests(inference_->api, inference_->entrance).Add(Clock::now() - arrival_);
    inference_->Send();
  }

  const std::shared_ptr<const void> count_;
  const std::shared_ptr<Servable> servable_;
  const std::unique_ptr<Inference> inference_;
  const Clock::time_point arrival_ = Clock::now();
  Invocation invocation_;
  std::shared_ptr<Endpoint> endpoint_;
  size_t input_bytes_ = 0;
  Step step_;
  bool is_admitted_ = false;
  RequestQueue::Ticket ticket_ = 0;
  Cancellation::Token token_ = Cancellation::kAlreadyCancelled;
  std::optional<Timer> timer_;
  std::atomic<bool> is_answered_{false};
};

}  // namespace

void Dispatcher::Serve(const ModelSet& models, std::unique_ptr<Inference> inference) {
  std::shared_ptr<Servable> servable;
  const Status status = Capture([&] { servable = models.Find(inference->model); });
  if (status.ok())
    return std::make_shared<Flight>(std::move(inference), std::move(servable), in_flight_)->Begin();
  const std::shared_ptr<ModelTraffic> traffic = models.FindTraffic(inference->model.name);
  (traffic != nullptr ? traffic->statistics.answers : unknown_model_answers_).Add(status.code());
  inference->Fail(status);
}

size_t CheckDecodedSize(double bytes, size_t limit) {
  if (bytes <= static_cast<double>(limit)) return static_cast<size_t>(bytes);
  throw ResourceExhausted("the request's tensors would take ", bytes, " bytes, over the limit of ", limit,
                          "; send less, or raise --max-request-size");
}

}  // namespace runnel::serving
