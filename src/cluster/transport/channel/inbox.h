#pragma once

#include <array>
#include <string>
#include <string_view>

#include "cluster/transport/channel/record.h"
#include "proto/channel.pb.h"
#include "tensor/tensor.h"

namespace runnel {

// Turns a carrier's bytes, split anywhere, back into messages. Not thread-safe.
class Inbox {
 public:
  class Reader {
   public:
    virtual ~Reader() = default;
    // A plain tensor of just that many bytes, which the body then fills, or no value to skip the body.
    virtual Tensor PlaceFor(const channel::Head& head, uint64_t bytes) = 0;
    virtual void OnMessage(const channel::Head& head, Tensor body) = 0;
  };

  explicit Inbox(Reader& reader) : reader_(reader) {}

  // Throws INVALID_ARGUMENT for a malformed record, and is of no use afterwards.
  void Consume(std::string_view bytes);
  bool IsWithinMessage() const;
  // The rest of the record that is coming, in its tensor. Bytes that are already there are not copied.
  std::span<char> Vacancy();

 private:
  struct Message {
    channel::Head head;
    Tensor body;
    uint64_t filled = 0;
    uint64_t missing = 0;
  };

  // The next `count` bytes once they have all come, and until then false.
  bool Gather(size_t count, std::string_view& bytes, std::string_view& whole);
  void CheckPrefix() const;
  void BeginRecord(std::string_view head);
  void Fill(std::string_view& bytes);

  Reader& reader_;
  std::string partial_;
  RecordPrefix prefix_{};
  bool has_prefix_ = false;
  // The message whose body is coming, and how much of it this record still holds.
  Message* filling_ = nullptr;
  uint64_t left_in_record_ = 0;
  Message whole_;
  std::array<Message, kLanesOfChannel> lanes_;
};

}  // namespace runnel
