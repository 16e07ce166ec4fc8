#pragma once

#include <functional>

#include "ops/data/dataset.h"

namespace runnel::data {

// A kernel whose outputs, if it has any, are the first element of an iterator of its own.
class Fold : public AsyncKernel {
 public:
  explicit Fold(const KernelSetup& setup, int dataset_input = 0)
      : structure_(Structure::Of(setup.attrs)), dataset_input_(dataset_input) {}

  void Start(KernelContext& c, Done done) const final;

 private:
  virtual IteratorPtr Open(KernelContext& c, const DatasetPtr& dataset) const = 0;

  Structure structure_;
  int dataset_input_;
};

// Gives every element to `take`, then calls `finish`, and yields nothing. Either may be null.
IteratorPtr Drain(IteratorPtr input, std::function<void(Element& element)> take,
                  std::function<void()> finish);

}  // namespace runnel::data
