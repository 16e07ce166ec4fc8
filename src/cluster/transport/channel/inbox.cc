#include "cluster/transport/channel/inbox.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace runnel {

void Inbox::Consume(std::string_view bytes) {
  while (!bytes.empty()) {
    if (filling_ != nullptr) {
      Fill(bytes);
      continue;
    }
    std::string_view whole;
    if (!has_prefix_) {
      if (!Gather(sizeof prefix_, bytes, whole)) return;
      std::memcpy(&prefix_, whole.data(), sizeof prefix_);
      partial_.clear();
      CheckPrefix();
      has_prefix_ = true;
    }
    if (!Gather(prefix_.head_bytes, bytes, whole)) return;
    BeginRecord(whole);
    partial_.clear();
    has_prefix_ = false;
    if (filling_ != nullptr) Fill(bytes);
  }
}

bool Inbox::IsWithinMessage() const {
  return filling_ != nullptr ||
         std::any_of(lanes_.begin(), lanes_.end(), [](const Message& lane) { return lane.missing > 0; });
}

std::span<char> Inbox::Vacancy() {
  if (filling_ == nullptr || !filling_->body.has_value()) return {};
  return {static_cast<char*>(filling_->body.mutable_raw()) + filling_->filled, left_in_record_};
}

bool Inbox::Gather(size_t count, std::string_view& bytes, std::string_view& whole) {
  whole = bytes.substr(0, count - partial_.size());
  bytes.remove_prefix(whole.size());
  if (whole.size() < count) whole = partial_ += whole;
  return whole.size() == count;
}

void Inbox::CheckPrefix() const {
  const RecordPrefix& p = prefix_;
  bool is_sound = p.lane < kLanesOfChannel && p.head_bytes <= kMaxHeadBytes;
  if (is_sound) {
    const uint64_t missing = lanes_[p.lane].missing;
    is_sound =
        (p.kind == RecordPrefix::kWhole && p.body_bytes <= kMaxWholeBodyBytes) ||
        (p.kind == RecordPrefix::kBeginning && missing == 0 && p.body_bytes > 0) ||
        (p.kind == RecordPrefix::kPiece && p.head_bytes == 0 && p.body_bytes > 0 && p.body_bytes <= missing);
  }
  Require(is_sound, "a record of kind ", p.kind, " on lane ", p.lane, " cannot have a head of ", p.head_bytes,
          " bytes and a body of ", p.body_bytes);
}

void Inbox::BeginRecord(std::string_view head) {
  Message& message = prefix_.kind == RecordPrefix::kWhole ? whole_ : lanes_[prefix_.lane];
  if (prefix_.kind != RecordPrefix::kPiece) {
    Require(message.head.ParseFromArray(head.data(), static_cast<int>(head.size())), "a head does not parse");
    message.body = reader_.PlaceFor(message.head, prefix_.body_bytes);
    Require(!message.body.has_value() || message.body.byte_size() == prefix_.body_bytes, "a body of ",
            prefix_.body_bytes, " bytes cannot be ", message.body);
    message.filled = 0;
    message.missing = prefix_.body_bytes;
  }
  if (prefix_.kind == RecordPrefix::kBeginning) return;
  filling_ = &message;
  left_in_record_ = prefix_.body_bytes;
}

void Inbox::Fill(std::string_view& bytes) {
  Message& message = *filling_;
  const size_t count = std::min<uint64_t>(bytes.size(), left_in_record_);
  if (char* place = Vacancy().data(); place != nullptr && place != bytes.data())
    std::copy_n(bytes.data(), count, place);
  bytes.remove_prefix(count);
  message.filled += count;
  message.missing -= count;
  left_in_record_ -= count;
  if (left_in_record_ == 0) filling_ = nullptr;
  if (message.missing == 0) reader_.OnMessage(message.head, std::move(message.body));
}

}  // namespace runnel
