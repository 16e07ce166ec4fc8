#include "cluster/eager/standing_collectives.h"

#include "base/scheduler.h"

namespace runnel {

class StandingCollectives::OfContext : public Collectives {
 public:
  OfContext(std::shared_ptr<StandingCollectives> all, std::weak_ptr<const EagerHost> host, std::string leader)
      : all_(std::move(all)), host_(std::move(host)), leader_(std::move(leader)) {}

  void Join(GroupRequest group, Cancellation& cancellation, Rendezvous::Received done) override {
    Run({.group = std::move(group)}, cancellation, std::move(done));
  }

  void Run(CollectiveCall call, Cancellation& cancellation, Rendezvous::Received done) override {
    const auto host = host_.lock();
    if (host == nullptr) throw Cancelled("the context was closed");
    CollectiveSetting setting = all_->Current();
    setting.cluster = host->view()->cluster;
    setting.leader = setting.service->LeaderFor(leader_, *setting.cluster);
    setting.groups = groups_;
    // What a failed member has sent or counted would put the later collectives out of step.
    auto finish = [mailbox = setting.ports.mailbox, done = std::move(done)](Status status, Tensor result) {
      if (!status.ok()) mailbox->Close(status);
      done(std::move(status), std::move(result));
    };
    MakeCollectives(std::move(setting))->Run(std::move(call), cancellation, std::move(finish));
  }

 private:
  const std::shared_ptr<StandingCollectives> all_;
  const std::weak_ptr<const EagerHost> host_;
  const std::string leader_;
  const std::shared_ptr<GroupCache> groups_ = std::make_shared<GroupCache>();
};

std::shared_ptr<Collectives> StandingCollectives::For(std::weak_ptr<const EagerHost> host,
                                                      std::string leader) {
  return std::make_shared<OfContext>(shared_from_this(), std::move(host), std::move(leader));
}

void StandingCollectives::Stop() {
  const std::lock_guard lock(mutex_);
  has_stopped_ = true;
}

CollectiveSetting StandingCollectives::Current() {
  std::unique_lock lock(mutex_);
  if (const Mailbox* mailbox = ports_.mailbox.get();
      mailbox == nullptr || ports_.mailbox->closed().cancelled()) {
    lock.unlock();
    BeginAnew(mailbox);
    lock.lock();
  }
  if (has_stopped_) throw Unavailable("the task is shutting down");
  return {.step_id = 0, .incarnation = incarnation_, .ports = ports_, .ledger = ledger_, .service = service_};
}

// It does not wait for the next collective, since a peer that came first would meet the old failure.
void StandingCollectives::BeginAnew(const Mailbox* closed) {
  const std::lock_guard lock(mutex_);
  if (has_stopped_ || ports_.mailbox.get() != closed) return;
  if (closed != nullptr) steps_->Clean(0);
  ports_ = steps_->Begin(0, 0, this);
  ledger_ = steps_->MakeLedger(0);
  std::ignore = ports_.mailbox->closed().Subscribe(
      [weak = weak_from_this(), mailbox = ports_.mailbox.get()](const Status&) {
        RunSoon([weak, mailbox] {
          if (const auto self = weak.lock()) Capture([&] { self->BeginAnew(mailbox); }).IgnoreError();
        });
      });
}

}  // namespace runnel
