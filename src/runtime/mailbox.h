#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/cancellable.h"
#include "runtime/rendezvous.h"

namespace runnel {

// The memory that a tensor keeps in use, strings included.
size_t BytesHeld(const Tensor& tensor);

// The tensors that one step has sent from a task, and those who wait for them, by rendezvous key.
// Thread-safe; callbacks run with no lock held. It must be owned by a shared_ptr.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  // Is given each tensor whose key names its task as the receiver, unless someone waits for that already.
  class Subscriber {
   public:
    virtual ~Subscriber() = default;
    virtual void Push(const std::string& key, const Tensor& value) = 0;
    // As Rendezvous::Pace, for the edge of `key`.
    virtual void Pace(const std::string& key, Cancellation& cancellation, const StatusCallback& done) = 0;
    // A routine end is the cleanup of a step that did not fail.
    virtual void End(const Status& reason, bool is_routine) = 0;
  };

  // Throws if the key is taken, or with the reason once the mailbox is closed. Unless it throws, `taken` is
  // called when the tensor leaves or the mailbox closes.
  void Put(const std::string& key, Tensor value, StatusCallback taken = nullptr);

  // Calls `done` once: with the tensor, or when `cancellation` fires or the mailbox closes. Unless
  // `request_id` is 0 the tensor is kept until Forget, for a repeat of that request and no other.
  void Take(const std::string& key, int64_t request_id, Cancellation& cancellation, Rendezvous::Received done,
            Tensor place = {});
  // The `place` of whoever waits for `key`, into which the tensor is best received.
  Tensor PlaceFor(const std::string& key) const;
  // Whether there was such a tensor.
  bool Forget(int64_t request_id);

  // It replaces the task's earlier subscriber, and is given the tensors that are here already.
  void Subscribe(const std::string& task, const std::shared_ptr<Subscriber>& subscriber);
  void Unsubscribe(const Subscriber& subscriber);
  std::shared_ptr<Subscriber> SubscriberFor(std::string_view task) const;

  // No more will come: waits fail, but the tensors that are here can still be taken.
  void End(const Status& reason);
  // Drops the tensors, and fails every wait from now on. Only the first call has an effect.
  void Close(const Status& reason, bool is_routine = false);
  // Fires on Close.
  Cancellation& closed() { return closed_; }

  bool HasTensor(const std::string& key) const;
  // Whether keeping `value` until the step ends would cost more than an acknowledgement does.
  bool WantsAcknowledgement(const Tensor& value) const;

 private:
  struct Waiter {
    int64_t request_id;
    Rendezvous::Received done;
    Cancellation* cancellation;
    Cancellation::Token token;
    uint64_t ticket;
    Tensor place;
  };
  struct Entry {
    bool sent = false;
    Tensor value;
    int64_t taken_by = 0;
    StatusCallback taken;
    uint64_t ticket = 0;
    std::vector<Waiter> waiters;
  };
  using Entries = absl::flat_hash_map<std::string, Entry>;

  // Needs the lock. Records that `request_id` is the first to take the entry's tensor.
  void HandOver(Entries::iterator entry, int64_t request_id);
  void Withdraw(const std::string& key, uint64_t ticket, const Status& reason);
  static void Answer(const Waiter& waiter, Status status, Tensor value);

  mutable std::mutex mutex_;
  Entries entries_;
  absl::flat_hash_map<int64_t, std::string> kept_keys_;
  absl::flat_hash_map<std::string, std::shared_ptr<Subscriber>> subscribers_;
  size_t kept_bytes_ = 0;
  uint64_t last_ticket_ = 0;
  Status end_reason_;
  Status close_reason_;
  Cancellation closed_;
};

}  // namespace runnel
