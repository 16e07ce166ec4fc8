#include "cluster/eager/eager_service.h"

#include "base/allocator.h"
#include "base/log.h"
#include "cluster/coordination/coordination.h"
#include "cluster/eager/context.h"
#include "cluster/worker/worker_service.h"
#include "formats/session_config.h"

namespace runnel {
namespace {

namespace eager = proto::eager;

constexpr std::chrono::seconds kLongestKeepAlive = std::chrono::years(100);

using DeviceList = google::protobuf::RepeatedPtrField<proto::DeviceAttributes>;

std::shared_ptr<const ClusterView> MakeView(Cluster cluster, const DeviceList& visible,
                                            const DeviceList& own) {
  const auto view =
      std::make_shared<ClusterView>(ClusterView{std::make_shared<const Cluster>(std::move(cluster))});
  for (const proto::DeviceAttributes& device : visible) {
    const std::string_view task = TaskOfDevice(device.name());
    if (task == view->cluster->task()) continue;
    view->devices[device.name()] = device.incarnation();
    if (device.physical_device_desc() == kRunnelDevice) view->runnel_tasks.emplace(task);
  }
  for (const proto::DeviceAttributes& device : own) view->devices[device.name()] = device.incarnation();
  return view;
}

Cluster ClusterOf(const proto::ServerDef& server) {
  return Cluster::FromProto(server.cluster(), server.job_name(), server.task_index());
}

// The items of one request, one after another.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  Batch(std::shared_ptr<EagerContext> context, std::shared_ptr<ServerCall> call,
        eager::EnqueueRequest request)
      : context_(std::move(context)), call_(std::move(call)), request_(std::move(request)) {}

  void Continue() {
    while (status_.ok() && response_.queue_response_size() < request_.queue_size()) {
      eager::QueueItem& item = *request_.mutable_queue(response_.queue_response_size());
      // Of this loop and the callback, whichever finishes last goes on, so the stack does not grow.
      unfinished_ = 2;
      const Status refusal = Capture([&] {
        context_->Perform(item, *response_.add_queue_response(), {call_, &call_->cancellation},
                          [self = shared_from_this()](const Status& status) {
                            self->status_ = status;
                            if (--self->unfinished_ == 0) self->Resume();
                          });
      });
      if (!refusal.ok()) return call_->Fail(refusal);
      if (--unfinished_ != 0) return;
    }
    status_ = ReplyIfOk(*call_, status_, [&] { return EncodeMessage(response_); });
    if (!status_.ok()) call_->Fail(status_);
  }

 private:
  // This may be the event loop, which must not compute.
  void Resume() {
    if (response_.queue_response_size() == request_.queue_size()) return Continue();
    RunSoon([self = shared_from_this()] { self->Continue(); });
  }

  const std::shared_ptr<EagerContext> context_;
  const std::shared_ptr<ServerCall> call_;
  eager::EnqueueRequest request_;
  eager::EnqueueResponse response_;
  Status status_;
  std::atomic<int> unfinished_{0};
};

}  // namespace

void EagerService::AddMethods(RpcServer::Methods& methods, RpcServer::Methods& sequences) {
  const auto add = [&](std::string_view name, Runs where, void (EagerService::*method)(const Call&)) {
    methods[Cat(kEagerService, name)] = MakeHandler(shared_from_this(), method, where);
  };
  add("CreateContext", Runs::kOnOwnThread, &EagerService::CreateContext);
  add("UpdateContext", Runs::kOnOwnThread, &EagerService::UpdateContext);
  add("KeepAlive", Runs::kOnLoop, &EagerService::KeepAlive);
  add("CloseContext", Runs::kOnOwnThread, &EagerService::CloseContext);
  add("WaitQueueDone", Runs::kOnLoop, &EagerService::WaitQueueDone);
  add("Enqueue", Runs::kOnPool, &EagerService::Enqueue);
  add("RunComponentFunction", Runs::kOnPool, &EagerService::RunComponentFunction);
  sequences[Cat(kEagerService, "StreamingEnqueue")] = methods.at(Cat(kEagerService, "Enqueue"));
}

EagerService::Entry& EagerService::Touch(uint64_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) {
    throw Aborted(
        "Unable to find a context_id matching the specified one (", id, ") on ", worker_->task(),
        ". The task has restarted, or the context was idle for too long; connect to the cluster again");
  }
  found->second.last_used = Timer::Clock::now();
  return found->second;
}

std::shared_ptr<EagerContext> EagerService::Find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  return Touch(id).context;
}

void EagerService::WatchForExpiry(uint64_t id, Entry& entry) {
  if (entry.keep_alive.count() <= 0) return;
  entry.expiry = std::make_unique<Timer>(entry.last_used + entry.keep_alive - Timer::Clock::now(),
                                         [weak = weak_from_this(), id] {
                                           RunSoon([weak, id] {
                                             if (const auto self = weak.lock()) self->ExpireIfIdle(id);
                                           });
                                         });
}

void EagerService::ExpireIfIdle(uint64_t id) {
  const std::lock_guard change(change_mutex_);
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.keep_alive.count() <= 0) return;
  if (found->second.client.AnyIsConnected()) found->second.last_used = Timer::Clock::now();
  if (Timer::Clock::now() < found->second.last_used + found->second.keep_alive)
    return WatchForExpiry(id, found->second);
  std::vector<Entry> ended;
  ended.push_back(std::move(entries_.extract(found).mapped()));
  lock.unlock();
  LogInfo(Cat("a client has gone, and been silent for ", ended[0].keep_alive.count(),
              " s, so its context is freed"));
  End(std::move(ended), Aborted("the context was idle for too long; connect to the cluster again").status());
}

void EagerService::End(std::vector<Entry> entries, const Status& reason) {
  if (entries.empty()) return;
  for (const Entry& entry : entries) entry.context->Close(reason);
  entries.clear();
  ReleaseCachedBlocks();
}

void EagerService::Describe(status::TaskStatus& response) {
  response.set_steps(response.steps() + operations_);
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    status::TaskStatus::Context& context = *response.add_contexts();
    context.set_id(id);
    context.set_functions(entry.context->functions().size());
    context.set_tensors(entry.context->handles().size());
  }
}

void EagerService::Stop() {
  collectives_->Stop();
  std::vector<Entry> ended;
  std::unique_lock lock(mutex_);
  for (auto& entry : std::exchange(entries_, {})) ended.push_back(std::move(entry.second));
  lock.unlock();
  End(std::move(ended), Unavailable("the task is shutting down").status());
}

void EagerService::CreateContext(const Call& call) {
  const auto request = TakeRequest<eager::CreateContextRequest>(*call);
  const proto::ConfigProto& config = request.server_def().default_session_config();
  const Cluster cluster = ClusterOf(request.server_def());
  const auto host = std::make_shared<EagerHost>();
  host->context_id = request.context_id();
  host->task = cluster.task();
  host->is_isolated = config.isolate_session_state();
  host->device = worker_->NewDevices(cluster, host->is_isolated);
  host->steps = worker_->shared_steps();
  host->peers = peers_;
  host->collectives = collectives_->For(host, config.experimental().collective_group_leader());
  host->rewrites = SessionConfigFromProto(config).rewrites;
  host->is_soft = config.allow_soft_placement();
  eager::CreateContextResponse response;
  worker_->DescribeDevices(*host->device, *response.mutable_device_attributes());
  host->SetView(MakeView(cluster, request.cluster_device_attributes(), response.device_attributes()));
  std::shared_ptr<void> membership = coordination_->Join(config, cluster, nullptr);

  const std::lock_guard change(change_mutex_);
  std::vector<Entry> ended;
  std::unique_lock lock(mutex_);
  const auto same = entries_.find(request.context_id());
  Require(same == entries_.end() || request.context_view_id() >= same->second.view_id, "the context ",
          request.context_id(), " exists, with a later view than ", request.context_view_id());
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const auto current = entry++;
    if (request.clear_existing_contexts() || current->first == request.context_id())
      ended.push_back(std::move(entries_.extract(current).mapped()));
  }
  lock.unlock();
  End(std::move(ended), Aborted("the context was replaced; connect to the cluster again").status());

  Entry entry{std::make_shared<EagerContext>(host),
              request.context_view_id(),
              std::min(std::chrono::seconds(request.keep_alive_secs()), kLongestKeepAlive),
              Timer::Clock::now(),
              nullptr,
              std::move(membership)};
  entry.client.Add(call->caller);
  lock.lock();
  WatchForExpiry(request.context_id(), entries_[request.context_id()] = std::move(entry));
  lock.unlock();
  call->Reply(EncodeMessage(response));
}

void EagerService::UpdateContext(const Call& call) {
  const auto request = TakeRequest<eager::UpdateContextRequest>(*call);
  eager::UpdateContextResponse response;
  const bool lists_devices = !request.cluster_device_attributes().empty();
  Find(request.context_id());
  // This is how a task finds a leader that has restarted.
  std::shared_ptr<void> membership = lists_devices
                                         ? coordination_->Join(request.server_def().default_session_config(),
                                                               ClusterOf(request.server_def()), nullptr)
                                         : nullptr;
  std::unique_lock lock(mutex_);
  Entry& entry = Touch(request.context_id());
  entry.client.Add(call->caller);
  Require(request.context_view_id() == entry.view_id + 1, "the context's view is ", entry.view_id,
          ", so an update must bring ", entry.view_id + 1, " and not ", request.context_view_id());
  if (lists_devices) {
    EagerHost& host = entry.context->host();
    Cluster cluster = ClusterOf(request.server_def());
    Require(cluster.task() == host.task, "an update cannot make ", cluster.task(), " of ", host.task,
            "; create a new context");
    worker_->DescribeDevices(*host.device, *response.mutable_device_attributes());
    host.SetView(
        MakeView(std::move(cluster), request.cluster_device_attributes(), response.device_attributes()));
    entry.membership.swap(membership);
  }
  ++entry.view_id;
  lock.unlock();
  call->Reply(EncodeMessage(response));
}

void EagerService::KeepAlive(const Call& call) {
  const uint64_t id = TakeRequest<eager::KeepAliveRequest>(*call).context_id();
  eager::KeepAliveResponse response;
  std::unique_lock lock(mutex_);
  Entry& entry = Touch(id);
  entry.client.Add(call->caller);
  response.set_context_view_id(entry.view_id);
  lock.unlock();
  call->Reply(EncodeMessage(response));
}

// A client that recovers closes the old view on the very task that has just been given the new one.
void EagerService::CloseContext(const Call& call) {
  const auto request = TakeRequest<eager::CloseContextRequest>(*call);
  const std::lock_guard change(change_mutex_);
  std::vector<Entry> ended;
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(request.context_id());
  if (found != entries_.end() && request.context_view_id() >= found->second.view_id)
    ended.push_back(std::move(entries_.extract(found).mapped()));
  lock.unlock();
  End(std::move(ended), Cancelled("the context was closed").status());
  ReplyEmpty(*call);
}

// An item is answered only once it has ended, so nothing is ever left in a queue.
void EagerService::WaitQueueDone(const Call& call) {
  Find(TakeRequest<eager::WaitQueueDoneRequest>(*call).context_id());
  ReplyEmpty(*call);
}

void EagerService::Enqueue(const Call& call) {
  auto request = TakeRequest<eager::EnqueueRequest>(*call);
  std::shared_ptr<EagerContext> context = Find(request.context_id());
  for (const eager::QueueItem& item : request.queue()) operations_ += item.has_operation() ? 1 : 0;
  std::make_shared<Batch>(std::move(context), call, std::move(request))->Continue();
}

void EagerService::RunComponentFunction(const Call& call) {
  struct Messages {
    eager::RunComponentFunctionRequest request;
    eager::RunComponentFunctionResponse response;
  };
  const auto messages =
      std::make_shared<Messages>(Messages{TakeRequest<eager::RunComponentFunctionRequest>(*call)});
  ++operations_;
  Find(messages->request.context_id())
      ->RunComponent(messages->request, messages->response, {call, &call->cancellation},
                     [call, messages](Status status) {
                       status = ReplyIfOk(*call, status, [&] { return EncodeMessage(messages->response); });
                       if (!status.ok()) call->Fail(status);
                     });
}

}  // namespace runnel
