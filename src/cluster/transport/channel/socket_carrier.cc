#include "cluster/transport/channel/socket_carrier.h"

#include <absl/container/inlined_vector.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <optional>
#include <system_error>

#include "base/hash.h"
#include "base/poller.h"

namespace runnel {
namespace {

// A socket opens with these bytes, which begin no HTTP/2 connection, and then its token.
constexpr std::string_view kSocketMark = "RUNNEL/1";
constexpr size_t kTokenBytes = 16;

constexpr size_t kSocketFrameBytes = 1 << 20;
// So that one busy peer does not starve the others, or the work that its messages bring.
constexpr int kMostSocketReads = 4;
constexpr size_t kMostPartsInWrite = 256;

class SocketLink;

// All the process's sockets as one source, so that a poll is one system call however many peers there are.
class SocketHub : public PollSource {
 public:
  static SocketHub& Get() {
    static auto* const hub = new std::shared_ptr<SocketHub>([] {
      auto made = std::make_shared<SocketHub>();
      AddPollSource(made);
      return made;
    }());
    return **hub;
  }

  SocketHub() { Control(alarm_, EPOLL_CTL_ADD, sockets_, EPOLLIN); }

  void Add(int socket, std::shared_ptr<SocketLink> link) {
    const std::lock_guard lock(mutex_);
    links_[socket] = std::move(link);
    Control(sockets_, EPOLL_CTL_ADD, socket, EPOLLIN);
  }

  void Remove(int socket) {
    const std::lock_guard lock(mutex_);
    links_.erase(socket);
    Control(sockets_, EPOLL_CTL_DEL, socket, 0);
  }

  void AwaitRoom(int socket, bool awaits) const {
    Control(sockets_, EPOLL_CTL_MOD, socket, awaits ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }

  bool Poll() override;

  // The alarm listens only from here to the next poll that finds work, so that bytes which a spinning thread
  // takes wake no other.
  Armed Arm() override {
    SetAlarm(true);
    return Armed::kYes;
  }

  int descriptor() const override { return alarm_; }

 private:
  void SetAlarm(bool is_set) {
    const std::lock_guard lock(alarm_mutex_);
    if (std::exchange(is_alarm_set_, is_set) == is_set) return;
    Control(alarm_, EPOLL_CTL_MOD, sockets_, is_set ? EPOLLIN : 0U);
    if (!is_set) RequestPolling();
  }

  static void Control(int set, int action, int descriptor, uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = descriptor}};
    epoll_ctl(set, action, descriptor, &event);
  }

  const int sockets_ = epoll_create1(EPOLL_CLOEXEC);
  const int alarm_ = epoll_create1(EPOLL_CLOEXEC);
  std::mutex alarm_mutex_;
  bool is_alarm_set_ = true;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<SocketLink>> links_;
};

class SocketLink : public SocketCarrier, public std::enable_shared_from_this<SocketLink> {
 public:
  void Connect(const SocketAddress& address, const std::string& token) override {
    sockaddr_storage raw{};
    const socklen_t size = address.Write(raw);
    OwnedSocket own(socket(raw.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (own.get() < 0 ||
        (connect(own.get(), reinterpret_cast<const sockaddr*>(&raw), size) != 0 && errno != EINPROGRESS))
      throw Unavailable("cannot connect to ", address, ": ", std::generic_category().message(errno));
    own.TuneConnection();
    opening_ = Cat(kSocketMark, token);
    Adopt(std::move(own));
  }

  void Adopt(OwnedSocket socket) override {
    const std::lock_guard lock(mutex_);
    if (!has_stopped_) socket_.emplace(std::move(socket));
    Watch();
  }

  void Start(std::shared_ptr<Listener> listener) override {
    const std::lock_guard lock(mutex_);
    listener_ = std::move(listener);
    Watch();
  }

  void Stop() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Listener> freed_after_unlocking = std::move(listener_);
    has_stopped_ = true;
    if (socket_) {
      if (freed_after_unlocking) SocketHub::Get().Remove(socket_->get());
      // A reader may still hold the descriptor, so it is closed only with the link.
      shutdown(socket_->get(), SHUT_RDWR);
    }
    lock.unlock();
  }

  bool Write(Slices frame) override {
    const std::lock_guard lock(mutex_);
    if (listener_ == nullptr) return false;
    if (!opening_.empty()) frame.insert(frame.begin(), SliceOf(std::exchange(opening_, {})));
    frame_ = std::move(frame);
    slice_ = offset_ = 0;
    if (socket_ && Send()) return true;
    if (socket_) SocketHub::Get().AwaitRoom(socket_->get(), true);
    return false;
  }

  size_t frame_bytes() const override { return kSocketFrameBytes; }

  // Returns whether anything moved.
  bool Serve(uint32_t events) {
    const std::unique_lock reading(read_mutex_, std::try_to_lock);
    if (!reading.owns_lock()) return false;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Listener> listener = listener_;
    if (listener == nullptr) return false;
    const bool has_written = (events & EPOLLOUT) != 0 && !frame_.empty() && Send();
    if (has_written) SocketHub::Get().AwaitRoom(socket_->get(), false);
    lock.unlock();
    if (has_written) listener->OnWritten();
    if ((events & ~EPOLLOUT) != 0) Receive(*listener);
    if (const int error = failure_; error != 0)
      listener->Close(
          Unavailable("the connection was lost: ", std::generic_category().message(error)).status());
    return true;
  }

 private:
  // These two need the lock.
  void Watch() {
    if (!socket_ || listener_ == nullptr) return;
    SocketHub::Get().Add(socket_->get(), shared_from_this());
    if (!frame_.empty()) SocketHub::Get().AwaitRoom(socket_->get(), true);
  }

  // Returns whether all of the frame has left.
  bool Send() {
    while (slice_ < frame_.size()) {
      absl::InlinedVector<iovec, 8> parts;
      size_t offered = 0;
      for (size_t index = slice_; index < frame_.size() && parts.size() < kMostPartsInWrite; ++index) {
        const std::string_view bytes = ViewOf(frame_[index]).substr(index == slice_ ? offset_ : 0);
        parts.push_back({const_cast<char*>(bytes.data()), bytes.size()});
        offered += bytes.size();
      }
      const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const ssize_t sent = sendmsg(socket_->get(), &message, MSG_NOSIGNAL);
      if (sent < 0) return NoteError(), false;
      for (offset_ += sent; slice_ < frame_.size() && offset_ >= frame_[slice_].size(); ++slice_)
        offset_ -= frame_[slice_].size();
      if (static_cast<size_t>(sent) < offered) return false;
    }
    frame_.clear();
    return true;
  }

  // A body goes straight to its tensor. What follows it is read along with it, but only as far as the next
  // record's head, since the rest would have to be copied.
  void Receive(Listener& listener) {
    constexpr size_t kBytesAfterBody = 1 << 10;
    for (int reads = 0; reads < kMostSocketReads; ++reads) {
      const std::span<char> place = listener.Vacancy();
      std::array parts{
          iovec{place.data(), place.size()},
          iovec{buffer_.data(), place.size() > buffer_.size() ? kBytesAfterBody : buffer_.size()}};
      msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const ssize_t count = recvmsg(socket_->get(), &message, 0);
      if (count == 0) failure_ = ECONNRESET;
      if (count < 0) NoteError();
      if (count <= 0) return;
      const size_t placed = std::min<size_t>(count, place.size());
      if (placed > 0) listener.OnBytes({place.data(), placed});
      if (placed < static_cast<size_t>(count)) listener.OnBytes({buffer_.data(), count - placed});
      if (static_cast<size_t>(count) < parts[0].iov_len + parts[1].iov_len) return;
    }
  }

  void NoteError() {
    if (errno != EAGAIN && errno != EINTR) failure_ = errno;
  }

  std::atomic<int> failure_{0};
  std::mutex read_mutex_;
  std::array<char, 64 << 10> buffer_{};

  std::mutex mutex_;
  // Set once, before the hub knows the link.
  std::optional<OwnedSocket> socket_;
  std::shared_ptr<Listener> listener_;
  bool has_stopped_ = false;
  std::string opening_;
  // The write under way, and how far it has come.
  Slices frame_;
  size_t slice_ = 0;
  size_t offset_ = 0;
};

bool SocketHub::Poll() {
  std::array<epoll_event, 16> events{};
  bool has_moved = false;
  const int count = epoll_wait(sockets_, events.data(), events.size(), 0);
  if (count > 0) SetAlarm(false);
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    std::unique_lock lock(mutex_);
    const auto found = links_.find(event.data.fd);
    const std::shared_ptr<SocketLink> link = found != links_.end() ? found->second : nullptr;
    lock.unlock();
    has_moved |= link != nullptr && link->Serve(event.events);
  }
  return has_moved;
}

}  // namespace

std::shared_ptr<SocketCarrier> SocketCarrier::Make() { return std::make_shared<SocketLink>(); }

std::string SocketTokens::Issue(const std::shared_ptr<SocketCarrier>& carrier) {
  const std::array<uint64_t, kTokenBytes / sizeof(uint64_t)> words{RandomId(), RandomId()};
  std::string token(reinterpret_cast<const char*>(words.data()), kTokenBytes);
  const std::lock_guard lock(mutex_);
  carriers_[token] = carrier;
  return token;
}

bool SocketTokens::IsAnyOutstanding() {
  const std::lock_guard lock(mutex_);
  std::erase_if(carriers_, [](const auto& entry) { return entry.second.expired(); });
  return !carriers_.empty();
}

bool SocketTokens::Redeem(OwnedSocket& socket, bool may_call) {
  std::string opening(kSocketMark.size() + kTokenBytes, '\0');
  if (recv(socket.get(), opening.data(), opening.size(), MSG_PEEK) <= 0 || !opening.starts_with(kSocketMark))
    return false;
  OwnedSocket taken = std::move(socket);
  if (!may_call || recv(taken.get(), opening.data(), opening.size(), 0) != std::ssize(opening)) return true;
  std::unique_lock lock(mutex_);
  const auto entry = carriers_.extract(opening.substr(kSocketMark.size()));
  lock.unlock();
  if (const auto carrier = entry.empty() ? nullptr : entry.mapped().lock()) carrier->Adopt(std::move(taken));
  return true;
}

}  // namespace runnel
