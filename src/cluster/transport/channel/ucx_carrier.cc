#include "cluster/transport/channel/ucx_carrier.h"

#include <array>
#include <cstdlib>
#include <mutex>

#include "base/poller.h"
#include "cluster/transport/channel/ucx_library.h"

namespace runnel {
namespace {

constexpr size_t kFrameBytes = 256 << 10;
// So that one busy peer does not starve the others, or the work that its messages bring.
constexpr int kMostReadsPerPoll = 8;

using Reach = UcxCarrier::Reach;

struct UcxSetting {
  const char* name;
  const char* value;
  // If the user has set this variable, its value holds instead.
  const char* variable = nullptr;
};

std::vector<UcxSetting> SettingsFor(Reach reach) {
  if (reach == Reach::kSharedMemory) {
    // Its files are unlinked as soon as they are made, so they end with the two tasks.
    return {{"TLS", "posix"},
            {"NET_DEVICES", "all"},
            // A queue that stays in the cache, of pieces whose copying outweighs their handling. UCX counts a
            // piece's bytes in 16 bits.
            {"MM_SEG_SIZE", "63k", "UCX_POSIX_SEG_SIZE"},
            {"MM_FIFO_SIZE", "32", "UCX_POSIX_FIFO_SIZE"},
            {"MM_RX_BUFS_GROW", "56", "UCX_POSIX_RX_BUFS_GROW"},
            {"MM_HUGETLB_MODE", "n", "UCX_POSIX_HUGETLB_MODE"}};
  }
  // These two cannot report a peer's failure, so UCX would make their queues and never use them.
  std::vector<UcxSetting> settings{{"TLS", "^posix,sysv", "UCX_TLS"}};
  if (reach == Reach::kLoopback) settings.push_back({"NET_DEVICES", "lo", "UCX_NET_DEVICES"});
  return settings;
}

ucp_context_h NewContext(Reach reach) {
  const UcxLibrary& ucx = UcxLibrary::Get();
  ucp_config_t* config = nullptr;
  ucx.Check(ucx.ucp_config_read(nullptr, nullptr, &config), "read its configuration");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(config, ucx.ucp_config_release);
  for (const UcxSetting& setting : SettingsFor(reach)) {
    if (setting.variable == nullptr || std::getenv(setting.variable) == nullptr)
      ucx.Check(ucx.ucp_config_modify(config, setting.name, setting.value), "be configured");
  }
  const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                               .features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP,
                               .mt_workers_shared = 1};
  ucp_context_h context = nullptr;
  ucx.Check(ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context), "start");
  return context;
}

ucp_context_h ContextFor(Reach reach) {
  static std::mutex mutex;
  static std::array<ucp_context_h, 3> contexts{};
  const std::lock_guard lock(mutex);
  ucp_context_h& context = contexts.at(static_cast<size_t>(reach));
  if (context == nullptr) context = NewContext(reach);
  return context;
}

// A UCX worker for each peer: the senders to one worker share its queue, which one that dies can block.
class UcxLink : public UcxCarrier, public PollSource, public std::enable_shared_from_this<UcxLink> {
 public:
  explicit UcxLink(Reach reach) : keeps_to_shared_memory_(reach == Reach::kSharedMemory) {
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucx_.Check(ucx_.ucp_worker_create(ContextFor(reach), &params, &worker_), "make a worker");
  }

  ~UcxLink() override {
    if (endpoint_ != nullptr && !keeps_to_shared_memory_) {
      const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags = UCP_EP_CLOSE_FLAG_FORCE};
      void* const closing = ucx_.ucp_ep_close_nbx(endpoint_, &params);
      while (ucx_.ucp_worker_progress(worker_) != 0) {
      }
      if (UCS_PTR_IS_PTR(closing)) ucx_.ucp_request_free(closing);
    }
    if (request_ != nullptr) ucx_.ucp_request_free(request_);
    ucx_.ucp_worker_destroy(worker_);
  }

  std::string Address() const override {
    ucp_address_t* address = nullptr;
    size_t size = 0;
    ucx_.Check(ucx_.ucp_worker_get_address(worker_, &address, &size), "tell its address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    ucx_.ucp_worker_release_address(worker_, address);
    return bytes;
  }

  void Connect(const std::string& address) override {
    Require(!address.empty(), "the peer gave no address");
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = reinterpret_cast<const ucp_address_t*>(address.data())};
    if (!keeps_to_shared_memory_) {
      params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
      params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
      params.err_handler = {
          [](void* failure, ucp_ep_h, ucs_status_t status) { *static_cast<ucs_status_t*>(failure) = status; },
          &failure_};
    }
    ucx_.Check(ucx_.ucp_ep_create(worker_, &params, &endpoint_), "connect");
    ucx_.Check(ucx_.ucp_worker_get_efd(worker_, &descriptor_), "be waited for");
  }

  void Start(std::shared_ptr<Listener> listener) override {
    listener_ = std::move(listener);
    AddPollSource(shared_from_this());
  }

  void Stop() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Listener> freed_after_unlocking = std::move(listener_);
    lock.unlock();
    RemovePollSource(*this);
  }

  bool Write(Slices frame) override {
    std::unique_lock lock(mutex_);
    if (listener_ == nullptr) return false;
    frame_ = std::move(frame);
    parts_.clear();
    for (const grpc::Slice& slice : frame_)
      parts_.push_back({const_cast<uint8_t*>(slice.begin()), slice.size()});
    const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                        .datatype = ucp_dt_make_iov()};
    void* const result = ucx_.ucp_stream_send_nbx(endpoint_, parts_.data(), parts_.size(), &params);
    if (result == nullptr) {
      frame_.clear();
      return true;
    }
    UCS_PTR_IS_ERR(result) ? void(failure_ = UCS_PTR_STATUS(result)) : void(request_ = result);
    lock.unlock();
    RequestPolling();
    return false;
  }

  size_t frame_bytes() const override { return kFrameBytes; }

  bool Poll() override {
    const std::unique_lock reading(read_mutex_, std::try_to_lock);
    if (!reading.owns_lock()) return false;
    std::unique_lock lock(mutex_);
    if (listener_ == nullptr) return false;
    // While anything is unread, more would only grow UCX's buffers instead of slowing the sender.
    const bool has_moved = !has_unread_ && ucx_.ucp_worker_progress(worker_) != 0;
    if (!has_moved && request_ == nullptr && !has_unread_ && failure_ == UCS_OK) return false;
    const std::shared_ptr<Listener> listener = listener_;
    const bool has_read = Read(*listener, lock);
    const bool has_written = EndWrite();
    const ucs_status_t failure = failure_;
    lock.unlock();
    if (failure != UCS_OK) {
      listener->Close(Unavailable("UCX lost the connection: ", ucx_.ucs_status_string(failure)).status());
    } else if (has_written) {
      listener->OnWritten();
    }
    return has_moved || has_read || has_written;
  }

  Armed Arm() override {
    const std::lock_guard lock(mutex_);
    if (listener_ == nullptr) return Armed::kYes;
    if (has_unread_ || failure_ != UCS_OK) return Armed::kHasWork;
    // Nothing announces that a full queue has room again, and the rest of a message is too near to sleep for.
    if (request_ != nullptr || (is_within_message_ && IsPollingAllowed())) return Armed::kNo;
    if (ucx_.ucp_worker_arm(worker_) == UCS_OK) return Armed::kYes;
    // UCX may be busy with a message of its own, which waits for the peer.
    return std::exchange(was_busy_, !was_busy_) ? Armed::kNo : Armed::kHasWork;
  }

  int descriptor() const override { return descriptor_; }

 private:
  bool Read(Listener& listener, std::unique_lock<std::mutex>& lock) {
    int reads = 0;
    for (has_unread_ = true; reads < kMostReadsPerPoll; ++reads) {
      size_t size = 0;
      void* const data = ucx_.ucp_stream_recv_data_nb(endpoint_, &size);
      if (UCS_PTR_IS_ERR(data)) failure_ = UCS_PTR_STATUS(data);
      has_unread_ = UCS_PTR_IS_PTR(data);
      if (!has_unread_) break;
      lock.unlock();
      const bool is_within_message = listener.OnBytes({static_cast<const char*>(data), size});
      lock.lock();
      is_within_message_ = is_within_message;
      was_busy_ = false;
      ucx_.ucp_stream_data_release(endpoint_, data);
    }
    return reads > 0;
  }

  bool EndWrite() {
    const ucs_status_t status =
        request_ != nullptr ? ucx_.ucp_request_check_status(request_) : UCS_INPROGRESS;
    if (status == UCS_INPROGRESS) return false;
    if (status != UCS_OK) failure_ = status;
    ucx_.ucp_request_free(std::exchange(request_, nullptr));
    frame_.clear();
    return true;
  }

  const UcxLibrary& ucx_ = UcxLibrary::Get();
  const bool keeps_to_shared_memory_;
  int descriptor_ = -1;
  std::mutex read_mutex_;

  std::mutex mutex_;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  std::shared_ptr<Listener> listener_;
  ucs_status_t failure_ = UCS_OK;
  bool has_unread_ = false;
  bool is_within_message_ = false;
  bool was_busy_ = false;
  // The write under way.
  void* request_ = nullptr;
  Slices frame_;
  std::vector<ucp_dt_iov_t> parts_;
};

}  // namespace

std::shared_ptr<UcxCarrier> UcxCarrier::Make(Reach reach) { return std::make_shared<UcxLink>(reach); }

}  // namespace runnel
