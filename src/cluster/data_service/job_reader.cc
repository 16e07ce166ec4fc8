#include "cluster/data_service/job_reader.h"

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "base/scheduler.h"
#include "base/timer.h"
#include "cluster/data_service/data_service_client.h"
#include "cluster/transport/rpc_message.h"
#include "formats/compressed_element.h"
#include "formats/tensor_proto.h"
#include "proto/data_service.pb.h"

namespace runnel {
namespace {

namespace service = proto::data;

constexpr std::chrono::milliseconds kServiceRetryDelay(500);

// The timer owns itself until it fires.
void RunAfter(std::chrono::milliseconds delay, std::function<void()> task) {
  struct Holder {
    std::mutex mutex;
    std::optional<Timer> timer;
  };
  const auto holder = std::make_shared<Holder>();
  const std::lock_guard lock(holder->mutex);
  holder->timer.emplace(delay, [holder, task = std::move(task)] { RunSoon(task); });
}

service::GetOrCreateJobRequest JobRequest(const data::DataService::Job& job) {
  service::GetOrCreateJobRequest request;
  request.set_dataset_id(job.dataset_id);
  service::ProcessingModeDef& mode = *request.mutable_processing_mode_def();
  if (job.processing_mode == "distributed_epoch") {
    mode.set_sharding_policy(service::ProcessingModeDef::DYNAMIC);
  } else {
    Require(job.processing_mode == "parallel_epochs" || ParseBytes(job.processing_mode, mode),
            "processing_mode is no ProcessingModeDef");
  }
  if (!job.name.empty()) request.set_job_name(job.name);
  if (job.consumers >= 0) request.set_num_consumers(job.consumers);
  request.set_use_cross_trainer_cache(!job.cross_trainer_cache.empty());
  Require(job.target_workers != "LOCAL",
          "Local reads require local tf.data workers, and a Runnel task has none; set target_workers to ANY");
  request.set_target_workers(job.target_workers == "ANY" ? service::TARGET_WORKERS_ANY
                                                         : service::TARGET_WORKERS_AUTO);
  return request;
}

// Consumers that are coordinated ask the tasks in turn, round by round, and take the answers in that order.
// Others take them as they come.
class JobConsumer : public std::enable_shared_from_this<JobConsumer> {
 public:
  JobConsumer(std::shared_ptr<RpcClient> rpc, data::DataService::Job job)
      : rpc_(std::move(rpc)), job_(std::move(job)) {
    service::CrossTrainerCacheOptions cache;
    Require(ParseBytes(job_.cross_trainer_cache, cache), "cross_trainer_cache_options does not parse");
    trainer_ = cache.trainer_id();
  }

  void Start() {
    Ask<service::GetOrCreateJobResponse>("GetOrCreateJob", JobRequest(job_), [this](const auto& made) {
      service::GetOrCreateIterationRequest request;
      request.set_job_id(made.job_id());
      request.set_repetition(job_.repetition);
      Ask<service::GetOrCreateIterationResponse>("GetOrCreateIteration", request,
                                                 [this](const auto& iteration) {
                                                   client_ = iteration.iteration_client_id();
                                                   Heartbeat();
                                                 });
    });
  }

  void Stop() {
    stop_.Cancel(Cancelled("the iterator was deleted").status());
    if (client_ < 0) return;
    service::ReleaseIterationClientRequest request;
    request.set_iteration_client_id(client_);
    rpc_->Call(job_.address, Cat(kDispatcherService, "ReleaseIterationClient"), EncodeMessage(request));
  }

  data::Pull Take(data::Pump& pump, data::Element& out) {
    std::unique_lock lock(mutex_);
    ThrowIfError(failure_);
    while (!answers_.empty() && answers_.front()->has_value() && (*answers_.front())->skip_task())
      answers_.pop_front();
    Answer answer;
    if (!answers_.empty() && answers_.front()->has_value()) {
      answer = std::move(*answers_.front());
      answers_.pop_front();
    } else if (answers_.empty() && asking_ == 0 && IsFinished()) {
      return data::Pull::kEnd;
    } else {
      wake_ = pump.Waker();
    }
    AskWorkers(lock);
    if (!answer) return data::Pull::kPending;
    if (answer->end_of_sequence()) return data::Pull::kEnd;
    out = ElementOf(*answer);
    return data::Pull::kElement;
  }

 private:
  struct Task {
    service::TaskInfo info;
    bool is_busy = false;
    bool is_over = false;
    bool has_skipped = false;
  };
  using TaskPtr = std::shared_ptr<Task>;
  using Answer = std::optional<service::GetElementResponse>;
  struct Question {
    TaskPtr task;
    service::GetElementRequest request;
    std::shared_ptr<Answer> answer = std::make_shared<Answer>();
    int failures = 0;
  };

  bool is_coordinated() const { return job_.consumers >= 0; }

  bool IsFinished() const {
    return reads_all_tasks_ ? is_iteration_over_
                            : !tasks_.empty() && std::ranges::all_of(tasks_, &Task::is_over);
  }

  data::Element ElementOf(service::GetElementResponse& answer) const {
    if (answer.has_compressed()) {
      std::string bytes = answer.compressed().SerializeAsString();
      if (job_.uncompresses) return UncompressElement(bytes);
      return {Tensor::Scalar(DecodeVariant({std::string(kCompressedElement), std::move(bytes)}))};
    }
    data::Element element;
    for (auto& component : *answer.mutable_uncompressed()->mutable_components())
      element.push_back(TakeTensorFromProto(component));
    return element;
  }

  template <class Response, class Then>
  void Ask(std::string_view method, const google::protobuf::MessageLite& request, Then then) {
    CallDispatcher(rpc_, job_.address, method, EncodeMessage(request), stop_,
                   [self = shared_from_this(), then](const Status& status, grpc::ByteBuffer& reply) {
                     const Status result =
                         !status.ok() ? status : Capture([&] { then(Decoded<Response>(reply)); });
                     if (!result.ok()) self->Fail(result);
                   });
  }

  void Fail(const Status& status) {
    std::unique_lock lock(mutex_);
    failure_.Update(status);
    Announce(lock);
  }

  void Heartbeat() {
    service::ClientHeartbeatRequest request;
    request.set_iteration_client_id(client_);
    if (const std::lock_guard lock(mutex_); is_coordinated()) {
      request.set_current_round(round_);
      if (blocked_round_) request.set_blocked_round(*blocked_round_);
    }
    Ask<service::ClientHeartbeatResponse>("ClientHeartbeat", request, [this](const auto& response) {
      std::unique_lock lock(mutex_);
      Update(response);
      // A pass that waits for its first task, or for the word that it is over, asks more often.
      const bool is_idle = std::ranges::all_of(tasks_, &Task::is_over);
      const int64_t delay =
          std::min<int64_t>(job_.refresh_ms > 0 ? job_.refresh_ms : 1000, is_idle ? 50 : 60'000);
      if (!is_iteration_over_)
        RunAfter(std::chrono::milliseconds(delay), [self = shared_from_this()] { self->Heartbeat(); });
      Announce(lock);
    });
  }

  void Update(const service::ClientHeartbeatResponse& response) {
    is_iteration_over_ = response.iteration_finished();
    if (!response.has_block_round()) blocked_round_.reset();
    if (response.has_block_round() && round_ < response.block_round())
      blocked_round_ = response.block_round();
    if (is_iteration_over_) return;
    const auto& listed = response.task_info();
    for (size_t index = tasks_.size(); index-- > 0;) {
      if (std::ranges::count(listed, tasks_[index]->info.task_id(), &service::TaskInfo::task_id) > 0)
        continue;
      tasks_.erase(tasks_.begin() + static_cast<int64_t>(index));
      if (index < turn_) --turn_;
    }
    if (!tasks_.empty() && turn_ >= tasks_.size()) NextTurn();
    for (const service::TaskInfo& info : listed) {
      if (std::ranges::any_of(tasks_,
                              [&](const TaskPtr& task) { return task->info.task_id() == info.task_id(); }))
        continue;
      // Such a worker serves only the process that it runs in.
      if (job_.target_workers != "ANY" && !is_coordinated() &&
          std::ranges::count(info.worker_tags(), "COLOCATED") > 0) {
        reads_all_tasks_ = false;
      } else {
        tasks_.push_back(std::make_shared<Task>(Task{info}));
      }
    }
  }

  void NextTurn() {
    if (++turn_ < tasks_.size()) return;
    turn_ = 0;
    ++round_;
  }

  TaskPtr NextTask() {
    const size_t most =
        job_.most_requests > 0 ? job_.most_requests : (is_coordinated() ? 1 : 4) * tasks_.size();
    if (IsFinished() || !failure_.ok() || answers_.size() + (is_coordinated() ? 0 : asking_) >= most)
      return nullptr;
    for (size_t tried = 0; tried < tasks_.size(); ++tried, NextTurn()) {
      const TaskPtr& task = tasks_[turn_];
      if (is_coordinated() && (task->is_busy || round_ >= blocked_round_.value_or(INT64_MAX))) break;
      if (!task->is_busy && !task->is_over && round_ >= task->info.starting_round()) return task;
    }
    return nullptr;
  }

  // These two release the lock.
  void AskWorkers(std::unique_lock<std::mutex>& lock) {
    std::vector<Question> questions;
    for (TaskPtr task; (task = NextTask()); NextTurn()) {
      Question& question = questions.emplace_back(Question{task});
      task->is_busy = true;
      ++asking_;
      question.request.set_task_id(task->info.task_id());
      question.request.set_skipped_previous_round(task->has_skipped);
      question.request.set_trainer_id(trainer_);
      if (!is_coordinated()) continue;
      question.request.set_consumer_index(job_.consumer);
      question.request.set_round_index(round_);
      question.request.set_allow_skip(true);
      answers_.push_back(question.answer);
    }
    lock.unlock();
    for (const Question& question : questions) Put(question);
  }

  void Announce(std::unique_lock<std::mutex>& lock) {
    const std::function<void()> wake = std::exchange(wake_, nullptr);
    AskWorkers(lock);
    if (wake) wake();
  }

  void Put(const Question& question) {
    const std::string& worker = question.task->info.worker_address();
    rpc_->Call(
        worker, "/tensorflow.data.WorkerService/GetElement", EncodeMessage(question.request), &stop_,
        [this, self = shared_from_this(), question, worker](const Status& status, grpc::ByteBuffer& reply) {
          if (IsPreempted(status) && !stop_.cancelled() && !rpc_->has_stopped())
            return RunAfter(kServiceRetryDelay, [self, question] { self->Retry(question); });
          const Status result =
              !status.ok() ? status
                           : Capture([&] { Settle(question, Decoded<service::GetElementResponse>(reply)); });
          if (!result.ok()) Fail(WithPrefix(result, Cat("Failed to get element from worker ", worker)));
        });
  }

  void Retry(Question question) {
    service::GetElementResponse skipped;
    skipped.set_skip_task(true);
    if (!is_coordinated()) return Settle(question, skipped);
    if (question.failures++ == 0) return Put(question);
    // All the consumers must agree to go on without the worker.
    service::MaybeRemoveTaskRequest request;
    request.set_task_id(question.request.task_id());
    request.set_consumer_index(job_.consumer);
    request.set_round(question.request.round_index());
    Ask<service::MaybeRemoveTaskResponse>(
        "MaybeRemoveTask", request, [this, question, skipped](const auto& response) {
          response.removed() ? Settle(question, skipped, true) : Put(question);
        });
  }

  void Settle(const Question& question, service::GetElementResponse response, bool is_removed = false) {
    std::unique_lock lock(mutex_);
    --asking_;
    Task& task = *question.task;
    task.is_busy = false;
    task.is_over = is_removed || response.end_of_sequence();
    task.has_skipped = response.skip_task();
    *question.answer = std::move(response);
    if (!is_coordinated() && !task.is_over && !task.has_skipped) answers_.push_back(question.answer);
    Announce(lock);
  }

  const std::shared_ptr<RpcClient> rpc_;
  const data::DataService::Job job_;
  std::string trainer_;
  Cancellation stop_;
  std::atomic<int64_t> client_{-1};

  std::mutex mutex_;
  std::vector<TaskPtr> tasks_;
  size_t turn_ = 0;
  int64_t round_ = 0;
  std::optional<int64_t> blocked_round_;
  size_t asking_ = 0;
  std::deque<std::shared_ptr<Answer>> answers_;
  bool reads_all_tasks_ = true;
  bool is_iteration_over_ = false;
  Status failure_;
  std::function<void()> wake_;
};

class JobIterator : public data::UnsavableIterator {
 public:
  explicit JobIterator(std::shared_ptr<JobConsumer> consumer)
      : UnsavableIterator("the tf.data service"), consumer_(std::move(consumer)) {
    consumer_->Start();
  }
  ~JobIterator() override { consumer_->Stop(); }

 private:
  data::Pull Advance(data::Pump& pump, data::Element& out) override { return consumer_->Take(pump, out); }

  std::shared_ptr<JobConsumer> consumer_;
};

}  // namespace

void CallDispatcher(const std::shared_ptr<RpcClient>& rpc, const std::string& address,
                    std::string_view method, const grpc::ByteBuffer& request, Cancellation& cancellation,
                    RpcClient::Done done) {
  rpc->Call(address, Cat(kDispatcherService, method), request, &cancellation,
            [=, &cancellation, done = std::move(done)](const Status& status, grpc::ByteBuffer& reply) {
              const std::string whom = Cat("the tf.data dispatcher at ", address);
              if (!IsPreempted(status) || cancellation.cancelled() || rpc->has_stopped())
                return done(status.ok() ? status : WithPrefix(status, whom), reply);
              LogWarningOnce(Cat("waiting for ", whom, ", which does not answer"));
              RunAfter(kServiceRetryDelay, [=, &cancellation] {
                CallDispatcher(rpc, address, method, request, cancellation, done);
              });
            });
}

data::IteratorPtr ReadJob(std::shared_ptr<RpcClient> rpc, const data::DataService::Job& job) {
  return std::make_unique<JobIterator>(std::make_shared<JobConsumer>(std::move(rpc), job));
}

}  // namespace runnel
