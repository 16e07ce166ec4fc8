#include "cluster/coordination/key_store.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "proto/coordination.pb.h"

namespace runnel::coordination {
namespace {

std::string PathOf(const std::string& key) {
  Require(key.size() <= kMaxKeyBytes, "a key has ", key.size(), " bytes; use at most ", kMaxKeyBytes);
  return absl::StrJoin(absl::StrSplit(key, '/', absl::SkipEmpty()), "/");
}

size_t Cost(const std::string& path, const std::string& value) {
  constexpr size_t kMapEntryBytes = 128;
  return kMapEntryBytes + path.size() + value.size();
}

// The two calls that read a key have the same reply.
void ReplyWithValue(ServerCall& call, const std::string& key, const std::string& value) {
  proto::GetKeyValueResponse response;
  response.mutable_kv()->set_key(key);
  response.mutable_kv()->set_value(value);
  call.Reply(EncodeMessage(response));
}

}  // namespace

void KeyStore::InsertKeyValue(const Call& call) {
  auto request = TakeRequest<proto::InsertKeyValueRequest>(*call);
  const std::string path = PathOf(request.kv().key());
  const std::lock_guard lock(mutex_);
  const auto old = values_.find(path);
  if (old != values_.end() && !request.allow_overwrite()) {
    throw AlreadyExists("the key '", path, "' already exists; delete it first, or allow overwriting");
  }
  const size_t bytes =
      bytes_ + Cost(path, request.kv().value()) - (old == values_.end() ? 0 : Cost(path, old->second));
  if (bytes > kMaxStoreBytes) {
    throw ResourceExhausted("the key '", path, "' would take the store past ", kMaxStoreBytes >> 20,
                            " MiB; delete some keys");
  }
  bytes_ = bytes;
  // A swap, because assigning a short value would keep the memory of a long one.
  std::string& value = values_[path];
  value.swap(*request.mutable_kv()->mutable_value());
  auto waiter = waiters_.lower_bound({path, 0});
  for (; waiter != waiters_.end() && waiter->first.first == path; waiter = waiters_.erase(waiter)) {
    ReplyWithValue(*waiter->second.call, waiter->second.key, value);
  }
  ReplyEmpty(*call);
}

void KeyStore::GetKeyValue(const Call& call) {
  const auto request = TakeRequest<proto::GetKeyValueRequest>(*call);
  const std::string path = PathOf(request.key());
  const std::lock_guard lock(mutex_);
  if (const auto found = values_.find(path); found != values_.end()) {
    return ReplyWithValue(*call, request.key(), found->second);
  }
  if (waiters_.size() >= kMaxKeyWaiters) {
    throw ResourceExhausted(kMaxKeyWaiters, " calls already wait for keys; ask for '", path, "' later");
  }
  const WaiterId id(path, ++waits_);
  const auto token = call->cancellation.Subscribe([weak = weak_from_this(), id](const Status&) {
    if (const auto self = weak.lock()) {
      const std::lock_guard held(self->mutex_);
      self->waiters_.erase(id);
    }
  });
  if (token != Cancellation::kAlreadyCancelled) waiters_[id] = {call, request.key()};
}

void KeyStore::TryGetKeyValue(const Call& call) {
  const auto request = TakeRequest<proto::TryGetKeyValueRequest>(*call);
  const std::string path = PathOf(request.key());
  const std::lock_guard lock(mutex_);
  const auto found = values_.find(path);
  if (found == values_.end())
    throw NotFound("there is no key '", path, "'; insert it, or wait with GetKeyValue");
  ReplyWithValue(*call, request.key(), found->second);
}

void KeyStore::GetKeyValueDir(const Call& call) {
  const std::string path = PathOf(TakeRequest<proto::GetKeyValueDirRequest>(*call).directory_key());
  proto::GetKeyValueDirResponse response;
  const std::lock_guard lock(mutex_);
  for (auto [at, last] = Under(path); at != last; ++at) {
    proto::KeyValueEntry& entry = *response.add_kv();
    entry.set_key(at->first);
    entry.set_value(at->second);
  }
  call->Reply(EncodeMessage(response));
}

void KeyStore::DeleteKeyValue(const Call& call) {
  const std::string path = PathOf(TakeRequest<proto::DeleteKeyValueRequest>(*call).key());
  const std::lock_guard lock(mutex_);
  std::apply([this](auto... ends) { Erase(ends...); }, Under(path));
  std::apply([this](auto... ends) { Erase(ends...); }, values_.equal_range(path));
  ReplyEmpty(*call);
}

std::pair<KeyStore::Values::iterator, KeyStore::Values::iterator> KeyStore::Under(const std::string& path) {
  // '0' is the character after the slash.
  return {values_.lower_bound(path + '/'), values_.lower_bound(path + '0')};
}

void KeyStore::Erase(Values::iterator first, Values::iterator last) {
  for (; first != last; first = values_.erase(first)) bytes_ -= Cost(first->first, first->second);
}

}  // namespace runnel::coordination
