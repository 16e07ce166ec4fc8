#include "cluster/transport/channel/outbox.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace runnel {
namespace {

constexpr size_t kChunkBytes = 48 << 10;
// The lanes take turns, so a message waits only for those of about its own size.
constexpr std::array<size_t, kLanesOfChannel - 1> kLaneLimits = {1 << 20, 32 << 20};

void AppendRecord(RecordPrefix prefix, const channel::Head& head, std::string& bytes) {
  const size_t size = head.ByteSizeLong();
  Require(size <= kMaxHeadBytes, "a tensor's name of ", size, " bytes is too long to send; shorten it");
  prefix.head_bytes = size;
  const size_t start = bytes.size();
  bytes.resize(start + sizeof prefix + size);
  std::memcpy(bytes.data() + start, &prefix, sizeof prefix);
  head.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data() + start + sizeof prefix));
}

}  // namespace

void Outbox::Add(const channel::Head& head, Slices body) {
  std::erase_if(body, [](const grpc::Slice& slice) { return slice.size() == 0; });
  const size_t size = SizeOf(body);
  if (size > kMaxWholeBodyBytes) {
    const auto lane = static_cast<uint16_t>(
        std::count_if(kLaneLimits.begin(), kLaneLimits.end(), [&](size_t limit) { return size > limit; }));
    std::string beginning;
    AppendRecord({RecordPrefix::kBeginning, lane, 0, size}, head, beginning);
    lanes_[lane].push_back({++large_added_, std::move(beginning), std::move(body)});
    return;
  }
  if (small_.empty() || small_.back().size() >= kChunkBytes) {
    const bool is_busy = !small_.empty();
    small_.emplace_back().reserve(is_busy ? kChunkBytes + kMaxWholeBodyBytes : 0);
  }
  std::string& chunk = small_.back();
  const size_t before = chunk.size();
  AppendRecord({RecordPrefix::kWhole, 0, 0, size}, head, chunk);
  for (const grpc::Slice& slice : body) chunk += ViewOf(slice);
  small_bytes_ += chunk.size() - before;
}

void Outbox::AddLast(const channel::Head& head) {
  last_.push_back({large_added_, head});
  ReleaseLast();
}

void Outbox::ReleaseLast() {
  const auto is_ahead = [&](const auto& lane) {
    return !lane.empty() && lane.front().number <= last_.front().after;
  };
  for (; !last_.empty() && std::none_of(lanes_.begin(), lanes_.end(), is_ahead); last_.pop_front()) {
    Add(last_.front().head, {});
  }
}

bool Outbox::empty() const {
  return small_.empty() &&
         std::all_of(lanes_.begin(), lanes_.end(), [](const auto& lane) { return lane.empty(); });
}

Slices Outbox::TakeFrame(size_t bytes) {
  Slices frame;
  size_t taken = 0;
  for (; !small_.empty() && taken < bytes; small_.pop_front()) {
    taken += small_.front().size();
    small_bytes_ -= small_.front().size();
    frame.push_back(SliceOf(std::move(small_.front())));
  }
  // Large messages get a share even of a frame that small ones have filled.
  size_t room = std::max(bytes - std::min(taken, bytes), bytes / 4 + 1);
  for (size_t idle_lanes = 0; room > 0 && idle_lanes < kLanesOfChannel;) {
    const uint16_t lane = std::exchange(next_lane_, (next_lane_ + 1) % kLanesOfChannel);
    idle_lanes = lanes_[lane].empty() ? idle_lanes + 1 : 0;
    if (idle_lanes == 0) room -= TakePiece(lane, room, frame);
  }
  ReleaseLast();
  return frame;
}

size_t Outbox::TakePiece(uint16_t lane, size_t bytes, Slices& frame) {
  Large& message = lanes_[lane].front();
  const size_t place = frame.size();
  frame.emplace_back();
  size_t taken = 0;
  while (taken < bytes && message.slice < message.body.size()) {
    const grpc::Slice& slice = message.body[message.slice];
    const size_t count = std::min(bytes - taken, slice.size() - message.offset);
    frame.push_back(slice.sub(message.offset, message.offset + count));
    taken += count;
    message.offset += count;
    if (message.offset < slice.size()) continue;
    ++message.slice;
    message.offset = 0;
  }
  const RecordPrefix prefix{RecordPrefix::kPiece, lane, 0, taken};
  std::string start = std::exchange(message.beginning, {});
  frame[place] = grpc::Slice(start.append(reinterpret_cast<const char*>(&prefix), sizeof prefix));
  if (message.slice == message.body.size()) lanes_[lane].pop_front();
  return taken;
}

}  // namespace runnel
