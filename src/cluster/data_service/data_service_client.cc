#include "cluster/data_service/data_service_client.h"

#include "cluster/data_service/job_reader.h"
#include "cluster/transport/rpc_message.h"
#include "formats/tensor_proto.h"
#include "proto/data_service.pb.h"

namespace runnel {

DataServiceClient::DataServiceClient(EventLoop& loop, std::chrono::milliseconds peer_timeout, Access access)
    : loop_(loop), peer_timeout_(peer_timeout), access_(std::move(access)) {
  access_.tls.reset();
}

std::shared_ptr<RpcClient> DataServiceClient::Rpc() {
  const std::lock_guard lock(mutex_);
  if (has_stopped_) throw Cancelled("this task is shutting down");
  if (!rpc_) rpc_ = std::make_shared<RpcClient>(loop_, peer_timeout_, access_);
  return rpc_;
}

void DataServiceClient::Stop() {
  std::unique_lock lock(mutex_);
  has_stopped_ = true;
  lock.unlock();
  if (rpc_) rpc_->Stop();
}

void DataServiceClient::Register(const Offer& offer, Cancellation& cancellation,
                                 std::function<void(const Status&, const std::string&)> done) {
  const auto fill = [&](auto& request) {
    Require(ParseBytes(offer.graph, *request.mutable_dataset()->mutable_graph()) &&
                ParseBytes(offer.metadata, *request.mutable_metadata()),
            "the dataset's metadata does not parse");
    if (!offer.element_spec.empty()) request.mutable_metadata()->set_element_spec(offer.element_spec);
  };
  const bool saves = !offer.snapshot_path.empty();
  grpc::ByteBuffer bytes;
  if (saves) {
    proto::data::SnapshotRequest request;
    fill(request);
    if (request.metadata().compression() == "AUTO") request.mutable_metadata()->set_compression("SNAPPY");
    request.set_path(offer.snapshot_path);
    bytes = EncodeMessage(request);
  } else {
    proto::data::GetOrRegisterDatasetRequest request;
    fill(request);
    request.mutable_metadata()->set_cardinality(offer.cardinality);
    if (!offer.wanted_id.empty()) request.set_dataset_id(offer.wanted_id);
    bytes = EncodeMessage(request);
  }
  CallDispatcher(Rpc(), offer.address, saves ? "Snapshot" : "GetOrRegisterDataset", bytes, cancellation,
                 [done = std::move(done)](const Status& status, grpc::ByteBuffer& reply) {
                   proto::data::GetOrRegisterDatasetResponse response;
                   const Status decoded =
                       !status.ok() ? status : Capture([&] { DecodeMessage(reply, response); });
                   done(decoded, response.dataset_id());
                 });
}

data::IteratorPtr DataServiceClient::Read(const Job& job) { return ReadJob(Rpc(), job); }

}  // namespace runnel
