#include "session/local_partial_run.h"

#include "ops/all_ops.h"

namespace runnel {
namespace {

class LocalRendezvous : public Rendezvous {
 public:
  explicit LocalRendezvous(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  void Send(const TransferEdge& edge, FramePosition /*position*/, Tensor value) override {
    mailbox_->Put(edge.tensor_name, std::move(value));
  }
  void Receive(const TransferEdge& edge, FramePosition /*position*/, Cancellation& cancellation,
               Received done) override {
    mailbox_->Take(edge.tensor_name, 0, cancellation, std::move(done));
  }

 private:
  std::shared_ptr<Mailbox> mailbox_;
};

void TurnInterfaceIntoTransfers(Graph& graph) {
  const std::vector<NodeTypes> types = CheckGraph(graph, AllOps());
  for (Node* node : graph.nodes()) {
    const bool is_feed = node->op == "_Arg";
    if (!is_feed && node->op != "_Retval") continue;
    node->op = is_feed ? "_Recv" : "_Send";
    node->attrs = {{"tensor_name", Cat(is_feed ? "feed " : "fetch ", node->attrs.Int("index"))},
                   {is_feed ? "tensor_type" : "T",
                    (is_feed ? types[node->id].outputs : types[node->id].inputs)[0].dtype},
                   {"send_device", std::string()},
                   {"send_device_incarnation", int64_t{1}},
                   {"recv_device", std::string()}};
  }
}

}  // namespace

void CheckFedType(const std::string& name, DType wanted, const Tensor& value) {
  Require(value.dtype() == wanted, "'", name, "' must be fed ", wanted, " but is given ", value,
          "; convert it first");
}

LocalPartialRun::LocalPartialRun(const StepRequest& whole, LocalPlan plan,
                                 std::shared_ptr<const Device> device, std::shared_ptr<void> lease)
    : progress_(whole, std::move(plan.feeds_of_fetches)), feed_types_(std::move(plan.feed_types)) {
  TurnInterfaceIntoTransfers(plan.graph);
  // A rewrite could make a fetch wait for a feed that it does not need.
  program_ = std::make_unique<Program>(std::move(plan.graph), std::move(device),
                                       CompileOptions{.first = Stage::kFreeze});
  step_->rendezvous = std::make_shared<LocalRendezvous>(mailbox_);
  const auto end = std::make_shared<std::promise<Status>>();
  ended_ = end->get_future();
  program_->Start(step_, {},
                  [end, mailbox = mailbox_, lease = std::move(lease)](const Status& status,
                                                                      const auto& /*results*/) mutable {
                    lease.reset();
                    if (!status.ok()) mailbox->End(status);
                    end->set_value(status);
                  });
}

LocalPartialRun::~LocalPartialRun() {
  step_->cancellation.Cancel(Cancelled("the partial run was given up").status());
  ended_.wait();
}

std::vector<Tensor> LocalPartialRun::Next(const StepRequest& part, std::vector<Tensor> feeds,
                                          bool& has_ended) {
  const PartialProgress::Call call = progress_.Claim(part, [&](size_t given, size_t feed) {
    CheckFedType(part.feeds[given], feed_types_[feed], feeds[given]);
  });
  has_ended = true;
  for (size_t given = 0; given < feeds.size(); ++given)
    mailbox_->Put(Cat("feed ", call.feeds[given]), feeds[given].Clone());
  std::vector<Tensor> results;
  for (const size_t fetch : call.fetches) {
    const auto result = std::make_shared<std::promise<Tensor>>();
    mailbox_->Take(Cat("fetch ", fetch), 0, step_->cancellation,
                   [result](const Status& status, Tensor value) {
                     status.ok() ? result->set_value(std::move(value))
                                 : result->set_exception(std::make_exception_ptr(Error(status)));
                   });
    const Tensor& value = results.emplace_back(result->get_future().get());
    Require(value.has_value(), "'", part.fetches[results.size() - 1],
            "' lies on a branch that was not taken");
  }
  if (call.is_last) ThrowIfError(ended_.get());
  has_ended = call.is_last;
  return results;
}

}  // namespace runnel
