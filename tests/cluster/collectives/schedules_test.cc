// Every member's schedule runs in one thread, with the messages delivered in a random order.
#include <map>
#include <numeric>

#include "base/scheduler.h"
#include "cluster/collectives/schedules/algorithms.h"
#include "cluster/collectives/schedules/choice.h"
#include "cluster/collectives/schedules/runner.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

using Kind = CollectiveCall::Kind;
using Choose = Schedule (*)(const CollectiveCall&, const Seating&, const Agreement&);

class Network {
 public:
  std::shared_ptr<Links> LinksOf(int rank) { return std::make_shared<Port>(*this, rank); }

  // Returns how many messages, or waits for one, are left over.
  size_t DeliverAll(Dice& dice) {
    while (!ready_.empty()) {
      std::swap(ready_[dice.Between(0, std::ssize(ready_) - 1)], ready_.back());
      const Message message = std::move(messages_.extract(ready_.back()).mapped());
      ready_.pop_back();
      message.received({}, message.elements);
      message.taken({});
    }
    return messages_.size();
  }

 private:
  using Key = std::tuple<int, int, std::string>;
  struct Message {
    Tensor elements;
    StatusCallback taken;
    Rendezvous::Received received;
  };
  struct Port : Links {
    Port(Network& whole, int own) : network(whole), rank(own) {}
    void Send(int peer, const std::string& key, Tensor elements, StatusCallback taken) override {
      Message& message = network.messages_[{rank, peer, key}];
      EXPECT_FALSE(message.taken) << key;
      message.elements = std::move(elements);
      message.taken = std::move(taken);
      if (message.received) network.ready_.emplace_back(rank, peer, key);
    }
    void Receive(int peer, const std::string& key, Tensor /*place*/, Rendezvous::Received done) override {
      Message& message = network.messages_[{peer, rank, key}];
      message.received = std::move(done);
      if (message.taken) network.ready_.emplace_back(peer, rank, key);
    }
    Network& network;
    int rank;
  };

  std::map<Key, Message> messages_;
  std::vector<Key> ready_;
};

int64_t ValueOf(int rank, int64_t index) { return (int64_t{rank} * 7919 + index * 31) % 1009; }

int64_t Expected(const CollectiveCall& call, int rank, int source, int64_t index) {
  const int size = call.group.size;
  const int64_t outputs = call.output.elements();
  if (call.kind == Kind::kBroadcast) return ValueOf(source, index);
  if (call.kind == Kind::kGather || call.kind == Kind::kAllToAll) {
    const int64_t slice = outputs / size;
    return ValueOf(static_cast<int>(index / slice),
                   index % slice + (call.kind == Kind::kGather ? 0 : rank * slice));
  }
  int64_t sum = 0;
  for (int other = 0; other < size; ++other)
    sum += ValueOf(other, index + (call.kind == Kind::kAllReduce ? 0 : rank * outputs));
  return sum / size;
}

// Each member's result.
std::vector<Tensor> RunGroup(Choose choose, const std::vector<CollectiveCall>& calls,
                             const std::vector<int>& tasks, int source, Dice& dice) {
  const int size = std::ssize(calls);
  std::vector<int> places(size);
  std::iota(places.begin(), places.end(), 0);
  // Large pieces would otherwise be merged on another thread.
  SetInterOpThreads(-1);
  Network network;
  std::vector<Tensor> results(size);
  for (int rank = 0; rank < size; ++rank) {
    RunSchedule(choose(calls[rank], {size, rank, tasks}, {source, places}), calls[rank],
                network.LinksOf(rank),
                [&results, rank](const Status&, Tensor result) { results[rank] = std::move(result); });
  }
  EXPECT_EQ(network.DeliverAll(dice), 0);
  return results;
}

TEST(Schedules, GiveTheRightValues) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    std::vector<int> tasks(dice.Pick({1, 2, 3, 6}));
    for (int& devices : tasks) devices = static_cast<int>(dice.Between(tasks.size() == 1 ? 2 : 1, 3));
    const int size = std::accumulate(tasks.begin(), tasks.end(), 0);
    const auto kind = dice.Pick<Kind>({Kind::kAllReduce, Kind::kAllReduce, Kind::kBroadcast, Kind::kGather,
                                       Kind::kAllToAll, Kind::kReduceScatter});
    const bool is_stock = kind != Kind::kReduceScatter && dice.OneIn(2);
    const int64_t unit =
        size <= 3 && dice.OneIn(5) ? 200'001 : dice.Pick({0, 1, 2, 48, 100, size <= 6 ? 13'000 : 7});
    const int source = static_cast<int>(dice.Between(0, size - 1));
    CollectiveCall pattern{.group = {.size = size}, .kind = kind};
    pattern.divides = kind == Kind::kAllReduce || kind == Kind::kReduceScatter;
    if (dice.OneIn(3)) pattern.subdivision_offsets = {0, -1, 5};
    std::vector<CollectiveCall> calls(size, pattern);
    for (int rank = 0; rank < size; ++rank) {
      Tensor& input = calls[rank].input;
      input = Tensor(DType::kInt64,
                     {kind == Kind::kAllToAll || kind == Kind::kReduceScatter ? unit * size : unit});
      for (int64_t index = 0; index < input.elements(); ++index)
        input.mutable_data<int64_t>()[index] = ValueOf(rank, index);
      calls[rank].output =
          kind == Kind::kBroadcast && rank == source
              ? input
              : Tensor(DType::kInt64,
                       {kind == Kind::kGather || kind == Kind::kAllToAll ? unit * size : unit});
    }
    const std::vector<Tensor> results =
        RunGroup(is_stock ? StockSchedule : OwnSchedule, calls, tasks, source, dice);
    for (int rank = 0; rank < size; ++rank) {
      ASSERT_TRUE(results[rank].has_value()) << "seed " << seed;
      for (int64_t index = 0; index < results[rank].elements(); index += 1 + index / 64) {
        ASSERT_EQ(results[rank].data<int64_t>()[index], Expected(calls[rank], rank, source, index))
            << "seed " << seed;
      }
    }
  }
}

TEST(Schedules, GiveEveryMemberTheSameBits) {
  Dice dice(1);
  // By the direct exchange, the tree and the ring.
  for (const auto& [size, elements] : {std::pair(4, 100), std::pair(9, 100), std::pair(5, 30'000)}) {
    std::vector<CollectiveCall> calls;
    calls.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      calls.push_back(
          {.group = {.size = size}, .input = Noise({elements}, rank), .output = {DType::kFloat, {elements}}});
    }
    const std::vector<Tensor> results = RunGroup(OwnSchedule, calls, {size}, 0, dice);
    for (const Tensor& result : results) EXPECT_TRUE(TensorsMatch(result, results[0], 0));
  }
}

std::string Sends(const Schedule& schedule) {
  std::string text;
  for (const Lane& lane : schedule) {
    for (const Action& action : lane) {
      if (action.kind == Action::kSendInput || action.kind == Action::kSendOutput)
        text += Cat(action.key, " of ", action.count, " to ", action.peer, "; ");
    }
  }
  return text;
}

TEST(Schedules, HaveStocksKeysAndFields) {
  const Seating seating{3, 1, {1, 1, 1}};
  CollectiveCall call{.input = Noise({48}, 1), .output = Noise({48}, 1)};
  EXPECT_EQ(Sends(StockSchedule(call, seating, {})),
            ":0:1:1 of 16 to 2; :1:1:1 of 16 to 2; :0:0:1 of 32 to 2; ");
  call.kind = Kind::kBroadcast;
  EXPECT_EQ(Sends(StockSchedule(call, seating, {1})), ":0:1:0 of 48 to 0; ");
  EXPECT_EQ(Sends(DirectAllToAll(seating, 4, std::vector{0, 1, 2})), "12 of 4 to 2; 10 of 4 to 0; ");
}

}  // namespace
}  // namespace runnel::test
