#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ops/data/iterator.h"

namespace runnel::data {

// A task's way to stock TensorFlow's tf.data service, which the cluster layer supplies. Thread-safe.
class DataService {
 public:
  // The texts that are messages are serialised, as the ops hold them.
  struct Offer {
    std::string address;
    std::string graph;
    int64_t cardinality = 0;
    std::string metadata;
    std::string element_spec;
    std::string wanted_id;
    // If set, the service is to save the dataset there, and not to serve it.
    std::string snapshot_path;
  };
  struct Job {
    std::string address;
    std::string dataset_id;
    std::string processing_mode;
    std::string name;
    std::string target_workers;
    std::string cross_trainer_cache;
    // Negative unless the consumers read in step.
    int64_t consumer = -1;
    int64_t consumers = -1;
    // Negative for a default.
    int64_t most_requests = -1;
    int64_t refresh_ms = -1;
    int64_t repetition = 0;
    bool uncompresses = false;
  };

  virtual ~DataService() = default;
  // `cancellation` must last until `done`, which gets the dataset's id.
  virtual void Register(const Offer& offer, Cancellation& cancellation,
                        std::function<void(const Status& status, const std::string& id)> done) = 0;
  virtual IteratorPtr Read(const Job& job) = 0;
};

// For the whole process, for as long as `service` lives.
void OfferDataService(const std::shared_ptr<DataService>& service);

}  // namespace runnel::data
