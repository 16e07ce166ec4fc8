#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cluster/transport/peers.h"

namespace runnel {

// A tensor that came from another task. It starts once it has been both asked for and sent.
struct TransferRecord {
  const TransferEdge* edge;
  size_t bytes;
  int64_t start_micros;
  int64_t end_micros;
};

// Begins the message of a receive that failed because of its sender, which knows the cause better.
inline constexpr std::string_view kReceiveFailure = "cannot receive '";

// A tensor that is wanted from another task. What it points at lives until it is answered.
struct Wanted {
  enum Kind : uint8_t {
    kTensor,
    // A collective's elements, which fill `place`. Those of a group with a stock member are always pulled.
    kBuffer,
    kStockBuffer,
  };

  Kind kind;
  // An incarnation of 0 stands for any.
  const TransferEdge* edge;
  const std::string* address;
  std::string key;
  Tensor place;
  Cancellation* cancellation;
  Rendezvous::Received done;
  // May be null.
  const std::function<void(const TransferRecord& record)>* on_transfer = nullptr;
};

// How one step's tensors come to this task. Each peer's either all come by a channel, or are all pulled with
// RecvTensor and RecvBuf. Thread-safe, and it must be owned by a shared_ptr.
class Inlets : public std::enable_shared_from_this<Inlets> {
 public:
  Inlets(int64_t step_id, std::shared_ptr<Peers> peers, bool always_pulls = false)
      : step_id_(step_id), peers_(std::move(peers)), always_pulls_(always_pulls) {}

  void Receive(Wanted wanted);

 private:
  struct Route {
    std::string own_task;
    std::shared_ptr<Subscription> subscription;
    bool pulls = false;
  };

  // Needs the lock.
  Route& RouteOf(const Wanted& wanted);
  static void Await(Wanted wanted, const std::shared_ptr<Subscription>& subscription);
  void Pull(Wanted wanted, bool offers_channel);
  void OnPulled(Wanted& wanted, int64_t request_id, int64_t asked_micros, Status status,
                grpc::ByteBuffer& bytes);
  void AwaitChannel(Wanted wanted);

  const int64_t step_id_;
  const std::shared_ptr<Peers> peers_;
  const bool always_pulls_;
  std::mutex mutex_;
  std::multimap<std::string, Route, std::less<>> routes_;
};

}  // namespace runnel
