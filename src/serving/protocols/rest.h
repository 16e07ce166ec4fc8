#pragma once

// What the two REST protocols share.

#include <memory>
#include <string>

#include "serving/protocols/host.h"

namespace runnel::serving {

using RestCall = std::shared_ptr<HttpCall>;

// A request that came by HTTP.
class RestInference : public Inference {
 public:
  RestInference(const Host& host, RestCall call, ModelChoice choice, Api kind);

  void Send() final { call_->Reply(std::move(reply_)); }
  void Fail(const Status& status) final { call_->Reply(HttpReply::Failure(status)); }

 protected:
  // Inflated, if it came compressed.
  std::string TakeBody();

  const RestCall call_;
  const size_t most_bytes_;
  HttpReply reply_;
};

// Writes a JSON list or object, with the commas between its parts.
class JsonSequence {
 public:
  JsonSequence(std::string& json, std::string_view brackets) : json_(json), end_(brackets[1]) {
    json += brackets[0];
  }

  // Each returns the text, for the value to be appended.
  std::string& Item() { return std::exchange(is_empty_, false) ? json_ : json_ += ','; }
  std::string& Member(std::string_view quoted_key) { return (Item() += quoted_key) += ':'; }
  void End() { json_ += end_; }

 private:
  std::string& json_;
  const char end_;
  bool is_empty_ = true;
};

// TensorFlow Serving's. `api` is kClassify or kRegress.
std::unique_ptr<Inference> MakeRestPredict(const Host& host, RestCall call, ModelChoice choice);
std::unique_ptr<Inference> MakeRestExamples(const Host& host, RestCall call, ModelChoice choice, Api api);
std::string StatusAsJson(const ModelReport& model);
std::string MetadataAsJson(const Servable& servable);
// A body that :predict takes.
std::string ExampleAsJson(const ServedSignature& signature);

// The Open Inference Protocol's.
std::unique_ptr<Inference> MakeRestInfer(const Host& host, RestCall call, ModelChoice choice);
std::string OpenServerAsJson();
std::string OpenModelAsJson(const ModelSet& models, const ModelChoice& choice);

}  // namespace runnel::serving
