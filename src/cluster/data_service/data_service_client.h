#pragma once

#include <memory>
#include <mutex>

#include "cluster/transport/rpc_client.h"
#include "ops/data/service.h"

namespace runnel {

inline constexpr std::string_view kDispatcherService = "/tensorflow.data.DispatcherService/";

// Whether a call failed in a way that a restart of its server explains, and so is worth making again.
inline bool IsPreempted(const Status& status) {
  return status.code() == Code::kUnavailable || status.code() == Code::kAborted ||
         status.code() == Code::kCancelled;
}

// Calls stock's tf.data service, in plain text, at the addresses that the task may call.
class DataServiceClient : public data::DataService {
 public:
  // `loop` must live until Stop returns.
  DataServiceClient(EventLoop& loop, std::chrono::milliseconds peer_timeout, Access access);

  void Register(const Offer& offer, Cancellation& cancellation,
                std::function<void(const Status& status, const std::string& id)> done) override;
  data::IteratorPtr Read(const Job& job) override;
  void Stop();

 private:
  // Made on first use, since it has a thread.
  std::shared_ptr<RpcClient> Rpc();

  EventLoop& loop_;
  const std::chrono::milliseconds peer_timeout_;
  Access access_;
  std::mutex mutex_;
  std::shared_ptr<RpcClient> rpc_;
  bool has_stopped_ = false;
};

}  // namespace runnel
