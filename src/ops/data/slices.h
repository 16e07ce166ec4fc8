#pragma once

#include <vector>

#include "ops/data/state.h"

namespace runnel::data {

// The rows of an element's components, from the first on. They share the components' memory.
class Slices {
 public:
  Slices() = default;
  // Throws INVALID_ARGUMENT unless all have the same number of rows.
  explicit Slices(Element whole) : whole_(std::move(whole)) {
    Require(!whole_.empty(), "an element needs at least one component");
    for (const Tensor& component : whole_) {
      Require(component.rank() > 0, "All components must be at least 1-dimensional, but one is ", component);
      Require(component.dim(0) == whole_[0].dim(0),
              "All components must have the same size in the 0th dimension, but there are ", whole_[0],
              " and ", component);
      row_shapes_.push_back(component.shape().Sub(1, component.rank()));
    }
    rows_ = whole_[0].dim(0);
  }

  int64_t left() const { return rows_ - next_; }

  void Skip(int64_t rows) {
    State::Check(rows >= 0 && rows <= left());
    next_ += rows;
  }

  // With the rows that are left.
  void Transfer(State& state) {
    Element whole = left() > 0 ? whole_ : Element();
    int64_t next = next_;
    state.Keep(whole, next);
    if (!state.is_restoring() || whole.empty()) return;
    *this = Slices(std::move(whole));
    Skip(next);
  }

  // Returns false when none is left.
  bool Take(Element& out) {
    if (left() == 0) return false;
    out.clear();
    out.reserve(whole_.size());
    for (size_t index = 0; index < whole_.size(); ++index) {
      out.push_back(whole_[index].View(next_ * row_shapes_[index].elements(), row_shapes_[index]));
    }
    ++next_;
    return true;
  }

 private:
  Element whole_;
  std::vector<Shape> row_shapes_;
  int64_t rows_ = 0;
  int64_t next_ = 0;
};

}  // namespace runnel::data
