#include "base/parallel.h"

#include <absl/container/fixed_array.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <mutex>

#include "base/cancellation.h"
#include "base/scheduler.h"
#include "base/shared_job.h"

namespace runnel {
namespace {

constexpr double kLeastPieceNs = 3000;
constexpr int kMostPieces = 2048;
// With this much for each thread, a loop leaves no core for other work.
constexpr double kWideLoopNs = 25'000;
// A longer loop is shown even while every core is taken, since one may come free.
constexpr double kBriefLoopNs = 200'000;

thread_local uint64_t wide_loops = 0;
thread_local LoopObserver* loop_observer = nullptr;

// There are as many pieces as the work allows, up to 64. From there on they grow in both number and size.
int64_t PieceLength(int64_t count, double cost_ns) {
  const double most = cost_ns / kLeastPieceNs;
  const auto pieces =
      static_cast<int64_t>(std::clamp<double>(std::min(most, 8 * std::sqrt(most)), 1, kMostPieces));
  const int64_t length = (count - 1) / pieces + 1;
  // Items as cheap as this are elements, and pieces of them start on cache lines.
  return length >= 512 ? (length + 63) / 64 * 64 : length;
}

// The first of the fewest equal runs into which so many items divide.
int64_t EvenRun(int64_t count, int64_t most) { return (count - 1) / ((count - 1) / most + 1) + 1; }

}  // namespace

// Each thread has a share of neighbouring pieces, the same in every loop, so that it finds in its own cache
// what it wrote in the loop before. It takes them from the front, and then steals from the back of other
// shares.
class Loop final : public SharedJob {
 public:
  Loop(int64_t count, double cost_ns, const Cancellation* cancellation, absl::FunctionRef<void(Items&)> body)
      : count_(count),
        length_(PieceLength(count, cost_ns)),
        pieces_(static_cast<int>((count - 1) / length_ + 1)),
        cancellation_(cancellation),
        body_(body),
        shares_(CountShares(cost_ns)) {
    const size_t shares = shares_.size();
    for (size_t index = 0; index < shares; ++index) {
      const Share::Span span{static_cast<uint16_t>(pieces_ * index / shares),
                             static_cast<uint16_t>(pieces_ * (index + 1) / shares)};
      shares_[index].left.store(span, std::memory_order_relaxed);
    }
  }

  void Run() {
    starts_afresh_ = observer_ != nullptr && observer_->OnLoopStart();
    shares_.size() == 1 ? Work(0) : RunShared(pieces_);
    if (observer_ != nullptr) observer_->OnLoopEnd();
    if (failure_) std::rethrow_exception(failure_);
  }

  static void ForRanges(Items& items, absl::FunctionRef<void(int64_t, int64_t)> body) {
    do {
      body(items.next_, items.end_);
    } while (items.TakePiece());
  }

  bool Continue(Items& items) { return !starts_afresh_ && Take(items); }

  // Takes further pieces of the thread's share for a run, and says how long that is to be.
  int64_t Lengthen(Items& items, int64_t most) {
    if (items.share_ < 0 || observer_ != nullptr) return EvenRun(items.end_ - items.next_, most);
    Share& share = shares_[items.share_];
    const Share::Span span = share.left.load(std::memory_order_relaxed);
    if (span.front != items.piece_ + 1) return EvenRun(items.end_ - items.next_, most);
    const int64_t wanted = EvenRun(std::min(count_, span.back * length_) - items.next_, most);
    // Only this thread takes from the front.
    while (items.end_ - items.next_ < wanted && share.Take(true)) {
      items.end_ = std::min(count_, items.end_ + length_);
      ++items.piece_;
    }
    return std::min(wanted, items.end_ - items.next_);
  }

 private:
  struct alignas(64) Share {
    struct alignas(4) Span {
      uint16_t front;
      uint16_t back;
    };

    std::optional<int> Take(bool from_front) {
      Span span = left.load(std::memory_order_relaxed);
      while (span.front != span.back) {
        Span rest = span;
        const int piece = from_front ? rest.front++ : --rest.back;
        if (left.compare_exchange_weak(span, rest, std::memory_order_relaxed)) return piece;
      }
      return std::nullopt;
    }

    bool Adopt() {
      return !has_thread.load(std::memory_order_relaxed) &&
             !has_thread.exchange(true, std::memory_order_relaxed);
    }

    std::atomic<Span> left;
    std::atomic<bool> has_thread{false};
  };

  size_t CountShares(double cost_ns) const {
    const int threads = IntraOpThreads();
    if (pieces_ >= 2 * threads && cost_ns >= kWideLoopNs * threads) ++wide_loops;
    if (observer_ != nullptr || (cost_ns < kBriefLoopNs && AreCoresTaken())) return 1;
    return std::min(threads, pieces_);
  }

  void Work(Seat seat) noexcept override {
    Items items;
    items.loop_ = this;
    items.seat_ = seat;
    while (Take(items)) {
      try {
        body_(items);
      } catch (...) {
        Fail(items.piece_, std::current_exception());
      }
    }
  }

  bool Take(Items& items) {
    while (!MustLeave(items.seat_)) {
      const std::optional<int> piece = FindPiece(items);
      if (!piece) {
        Withdraw();
        return false;
      }
      if (cancellation_ != nullptr && cancellation_->cancelled())
        Fail(-1, std::make_exception_ptr(Error(cancellation_->reason())));
      if (*piece > failed_piece_.load(std::memory_order_relaxed)) continue;
      items.piece_ = *piece;
      items.next_ = *piece * length_;
      items.end_ = std::min(count_, items.next_ + length_);
      if (observer_ != nullptr) observer_->OnPieceStart();
      return true;
    }
    return false;
  }

  std::optional<int> FindPiece(Items& items) {
    const int shares = static_cast<int>(shares_.size());
    if (items.share_ >= 0) {
      if (const std::optional<int> piece = shares_[items.share_].Take(true)) {
        Recruit(pieces_);
        return piece;
      }
    }
    const int home = items.seat_ == 0 ? 0 : 1 + (items.seat_ - 1) % (shares - 1);
    for (int distance = 0; distance < shares; ++distance) {
      const int index = home + distance - (home + distance < shares ? 0 : shares);
      // A share whose thread has not come is taken over whole, and so still runs in order.
      const bool is_adopted = shares_[index].Adopt();
      if (is_adopted) items.share_ = index;
      if (const std::optional<int> piece = shares_[index].Take(is_adopted)) {
        if (is_adopted && items.seat_ != 0) Recruit(pieces_);
        return piece;
      }
    }
    return std::nullopt;
  }

  void Fail(int piece, std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    if (piece >= failed_piece_) return;
    failed_piece_ = piece;
    failure_ = std::move(failure);
  }

  const int64_t count_;
  const int64_t length_;
  const int pieces_;
  const Cancellation* const cancellation_;
  const absl::FunctionRef<void(Items&)> body_;
  LoopObserver* const observer_ = loop_observer;
  bool starts_afresh_ = false;
  // Later pieces are skipped.
  std::atomic<int> failed_piece_{kMostPieces};
  std::mutex mutex_;
  std::exception_ptr failure_;
  absl::FixedArray<Share, 64> shares_;
};

bool Items::TakePiece() { return loop_->Continue(*this); }

std::optional<Items::Run> Items::NextRun(int64_t most) {
  if (next_ == end_ && (loop_ == nullptr || !TakePiece())) return std::nullopt;
  const int64_t begin = next_;
  next_ += loop_ != nullptr ? loop_->Lengthen(*this, most) : EvenRun(end_ - next_, most);
  return Run{begin, next_};
}

void ParallelForSlow(int64_t count, double cost_ns, absl::FunctionRef<void(int64_t, int64_t)> body) {
  Loop(count, cost_ns, nullptr, [body](Items& items) { Loop::ForRanges(items, body); }).Run();
}

void ParallelItemsSlow(int64_t count, double cost_ns, absl::FunctionRef<void(Items&)> body) {
  Loop(count, cost_ns, CurrentWork().cancellation, body).Run();
}

int ThreadsForLoops() { return loop_observer != nullptr ? 64 : IntraOpThreads(); }

uint64_t CountWideLoops() { return wide_loops; }

void ObserveLoops(LoopObserver* observer) { loop_observer = observer; }

}  // namespace runnel
