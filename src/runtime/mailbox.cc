#include "runtime/mailbox.h"

#include <algorithm>

#include "graph/device_name.h"

namespace runnel {
namespace {

// While a variable's value is kept, an update must copy it.
constexpr size_t kLargeTensorBytes = 1 << 20;
// What a long loop may pile up.
constexpr size_t kMaxKeptTensors = 4096;
constexpr size_t kMaxKeptBytes = 64 << 20;

// Empty for a key that is no rendezvous key.
std::string_view ReceiverOf(std::string_view key) {
  for (int part = 0; part < 2; ++part) {
    const size_t end = key.find(';');
    if (end == std::string_view::npos) return {};
    key.remove_prefix(end + 1);
  }
  return TaskOfDevice(key.substr(0, key.find(';')));
}

Status AlreadyTaken(const std::string& key) {
  return Aborted("'", key, "' went to another request; to retry a request, repeat its request_id").status();
}

}  // namespace

size_t BytesHeld(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return tensor.has_value() ? tensor.byte_size() : 0;
  size_t bytes = tensor.byte_size();
  for (const std::string& text : tensor.span<std::string>()) bytes += text.size();
  return bytes;
}

void Mailbox::Put(const std::string& key, Tensor value, StatusCallback taken) {
  std::unique_lock lock(mutex_);
  ThrowIfError(close_reason_);
  if (!subscribers_.empty() && !entries_.contains(key)) {
    if (const auto found = subscribers_.find(ToAbsl(ReceiverOf(key))); found != subscribers_.end()) {
      const std::shared_ptr<Subscriber> subscriber = found->second;
      lock.unlock();
      subscriber->Push(key, value);
      return taken ? taken({}) : void();
    }
  }
  const auto entry = entries_.try_emplace(key).first;
  if (entry->second.sent) throw Aborted("'", key, "' is sent twice in one step; give each edge its own name");
  entry->second.sent = true;
  const std::vector<Waiter> waiters = std::exchange(entry->second.waiters, {});
  if (waiters.empty()) {
    entry->second.value = std::move(value);
    entry->second.taken = std::move(taken);
    entry->second.ticket = ++last_ticket_;
    return;
  }
  const int64_t first_id = waiters[0].request_id;
  entry->second.value = value;
  HandOver(entry, first_id);
  lock.unlock();
  for (size_t i = 1; i < waiters.size(); ++i) {
    const bool is_repeat = first_id != 0 && waiters[i].request_id == first_id;
    Answer(waiters[i], is_repeat ? Status() : AlreadyTaken(key), is_repeat ? value : Tensor());
  }
  Answer(waiters[0], {}, std::move(value));
  if (taken) taken({});
}

void Mailbox::Take(const std::string& key, int64_t request_id, Cancellation& cancellation,
                   Rendezvous::Received done, Tensor place) {
  std::unique_lock lock(mutex_);
  Status status = close_reason_;
  Tensor value;
  StatusCallback taken;
  const auto entry = entries_.find(key);
  if (entry != entries_.end() && entry->second.sent) {
    if (entry->second.taken_by == 0 || entry->second.taken_by == request_id) {
      value = entry->second.value;
    } else {
      status = AlreadyTaken(key);
    }
    taken = std::exchange(entry->second.taken, nullptr);
    if (entry->second.taken_by == 0) HandOver(entry, request_id);
  } else if (!end_reason_.ok()) {
    status = end_reason_;
  } else if (status.ok()) {
    const uint64_t ticket = ++last_ticket_;
    const Cancellation::Token token =
        cancellation.Subscribe([self = shared_from_this(), key, ticket](const Status& reason) {
          self->Withdraw(key, ticket, reason);
        });
    if (token != Cancellation::kAlreadyCancelled) {
      entries_[key].waiters.push_back(
          {request_id, std::move(done), &cancellation, token, ticket, std::move(place)});
      return;
    }
    status = cancellation.reason();
  }
  lock.unlock();
  done(std::move(status), std::move(value));
  if (taken) taken({});
}

Tensor Mailbox::PlaceFor(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(key);
  return entry == entries_.end() || entry->second.waiters.empty() ? Tensor() : entry->second.waiters[0].place;
}

void Mailbox::Subscribe(const std::string& task, const std::shared_ptr<Subscriber>& subscriber) {
  std::unique_lock lock(mutex_);
  if (!close_reason_.ok()) {
    lock.unlock();
    return subscriber->End(close_reason_, false);
  }
  const std::shared_ptr<Subscriber> earlier = std::exchange(subscribers_[task], subscriber);
  std::vector<Entries::node_type> ready;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.sent && entry->second.taken_by == 0 && ReceiverOf(entry->first) == task)
      ready.push_back(entries_.extract(entry));
  }
  lock.unlock();
  if (earlier != nullptr) earlier->End(absl::AbortedError("the step's tensors were asked for again"), false);
  std::sort(ready.begin(), ready.end(),
            [](const auto& a, const auto& b) { return a.mapped().ticket < b.mapped().ticket; });
  for (const auto& entry : ready) {
    const Status status = Capture([&] { subscriber->Push(entry.key(), entry.mapped().value); });
    if (!status.ok()) Close(status);
    if (entry.mapped().taken) entry.mapped().taken(status);
  }
}

void Mailbox::Unsubscribe(const Subscriber& subscriber) {
  const std::lock_guard lock(mutex_);
  absl::erase_if(subscribers_, [&](const auto& entry) { return entry.second.get() == &subscriber; });
}

std::shared_ptr<Mailbox::Subscriber> Mailbox::SubscriberFor(std::string_view task) const {
  const std::lock_guard lock(mutex_);
  const auto found = subscribers_.find(ToAbsl(task));
  return found == subscribers_.end() ? nullptr : found->second;
}

void Mailbox::End(const Status& reason) {
  std::unique_lock lock(mutex_);
  end_reason_ = reason;
  std::vector<Waiter> waiters;
  for (auto& entry : entries_) {
    for (Waiter& waiter : std::exchange(entry.second.waiters, {})) waiters.push_back(std::move(waiter));
  }
  lock.unlock();
  for (const Waiter& waiter : waiters) Answer(waiter, reason, {});
}

void Mailbox::HandOver(Entries::iterator entry, int64_t request_id) {
  if (request_id == 0) return entries_.erase(entry);
  entry->second.taken_by = request_id;
  kept_keys_[request_id] = entry->first;
  kept_bytes_ += BytesHeld(entry->second.value);
}

bool Mailbox::Forget(int64_t request_id) {
  Entries::node_type freed_after_unlocking;
  const std::lock_guard lock(mutex_);
  const auto kept = kept_keys_.extract(request_id);
  if (kept.empty()) return false;
  freed_after_unlocking = entries_.extract(kept.mapped());
  kept_bytes_ -= BytesHeld(freed_after_unlocking.mapped().value);
  return true;
}

void Mailbox::Withdraw(const std::string& key, uint64_t ticket, const Status& reason) {
  std::unique_lock lock(mutex_);
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return;
  std::vector<Waiter>& waiters = entry->second.waiters;
  const auto found = std::find_if(waiters.begin(), waiters.end(),
                                  [&](const Waiter& waiter) { return waiter.ticket == ticket; });
  if (found == waiters.end()) return;
  const Waiter waiter = std::move(*found);
  waiters.erase(found);
  if (waiters.empty()) entries_.erase(entry);
  lock.unlock();
  Answer(waiter, reason, {});
}

void Mailbox::Close(const Status& reason, bool is_routine) {
  std::unique_lock lock(mutex_);
  if (!close_reason_.ok()) return;
  close_reason_ = reason;
  const Entries entries = std::exchange(entries_, {});
  const auto subscribers = std::exchange(subscribers_, {});
  kept_keys_.clear();
  lock.unlock();
  closed_.Cancel(reason);
  for (const auto& entry : entries) {
    for (const Waiter& waiter : entry.second.waiters) Answer(waiter, reason, {});
    if (entry.second.taken) entry.second.taken(reason);
  }
  for (const auto& subscriber : subscribers) subscriber.second->End(reason, is_routine);
}

void Mailbox::Answer(const Waiter& waiter, Status status, Tensor value) {
  waiter.cancellation->Unsubscribe(waiter.token);
  waiter.done(std::move(status), std::move(value));
}

bool Mailbox::HasTensor(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(key);
  return entry != entries_.end() && entry->second.sent;
}

bool Mailbox::WantsAcknowledgement(const Tensor& value) const {
  if (BytesHeld(value) >= kLargeTensorBytes) return true;
  const std::lock_guard lock(mutex_);
  return kept_keys_.size() > kMaxKeptTensors || kept_bytes_ > kMaxKeptBytes;
}

}  // namespace runnel
