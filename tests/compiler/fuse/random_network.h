#pragma once

#include <cmath>

#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {

// A random run of the layers that models are made of, on images, sequences or matrices. Its values stay
// near 1.
class RandomNetwork : public GraphBuilder {
 public:
  explicit RandomNetwork(uint32_t seed) : dice_(seed) {
    const int64_t batch = dice_.Pick({1, 1, 2, 3, 0});
    const int64_t channels = dice_.Pick({3, 8, 18, 40});
    shape_ = dice_.Pick<Shape>({{batch, 7, 9, channels},
                                {batch, 29, 16, channels},
                                {batch, 14, 14, channels},
                                {batch, 52, 5, channels},
                                {batch, 1, 30, channels},
                                {batch, 120, channels},
                                {batch * 13, channels}});
    y_ = Input(shape_);
    if (dice_.OneIn(4)) JoinOrSlice();
    for (int64_t left = dice_.Between(1, 7); left > 0; --left) AddLayer();
    if (shape_.rank() == 4 && dice_.OneIn(3))
      Fetch(Op("Mean", {y_, Constant(I32({2}, {1, 2}))}, {{"keep_dims", dice_.OneIn(2)}}));
    Fetch(y_);
  }

  // The shapes of the feeds, with their batch left open.
  std::vector<PartialShape> OpenShapes() const {
    std::vector<PartialShape> shapes = FedShapes();
    for (PartialShape& shape : shapes) {
      if (shape.dims.size() > 1) shape.dims[0] = -1;
    }
    return shapes;
  }

 private:
  Endpoint Input(const Shape& shape) { return Feed(Noise(shape, dice_.Between(0, 1000))); }

  Endpoint Weights(const Shape& shape, int64_t terms = 1) {
    Tensor values = Noise(shape, dice_.Between(0, 1000));
    for (float& value : values.mutable_span<float>()) value *= 1.7F / std::sqrt(static_cast<float>(terms));
    return Constant(values);
  }

  void SetChannels(int64_t channels) { shape_.Set(shape_.rank() - 1, channels); }

  void JoinOrSlice() {
    const int64_t own = shape_.back();
    if (dice_.OneIn(3)) {
      std::vector<int32_t> begin(shape_.rank(), 0);
      std::vector<int32_t> sizes(shape_.rank(), -1);
      begin.back() = static_cast<int32_t>(dice_.Between(0, 2));
      y_ = Op("Slice", {y_, Constant(Tensor::Vector(begin)), Constant(Tensor::Vector(sizes))});
      return SetChannels(own - begin.back());
    }
    SetChannels(dice_.Pick({1, 16}));
    y_ = Op("ConcatV2", {y_, Input(shape_), Constant(I32({}, {-1}))});
    SetChannels(own + shape_.back());
  }

  void AddLayer() {
    const int64_t kind = dice_.Between(0, 9);
    if (kind < 3) {
      AddProduct();
    } else if (kind < 5 && shape_.rank() > 2) {
      AddWindow(kind == 3 ? "Conv2D" : "DepthwiseConv2dNative");
    } else if (kind == 5 && shape_.rank() == 4) {
      AddWindow(dice_.OneIn(2) ? "MaxPool" : "AvgPool");
    } else if (kind == 6) {
      const Endpoint scaled = Op("Mul", {y_, Weights({shape_.back()})});
      y_ = Op("Relu", {Op("AddV2", {scaled, Weights({shape_.back()})})});
    } else if (kind == 7) {
      const Endpoint mean = Op("Mean", {y_, Constant(I32({}, {-1}))}, {{"keep_dims", true}});
      y_ = Op("Mul", {Op("Sub", {y_, mean}), Weights({shape_.back()})});
    } else if (kind == 8) {
      AddGate();
    } else if (kind == 9) {
      JoinOrOperate();
    }
  }

  // Swish, hard swish in its spellings, and near misses of both.
  void AddGate() {
    const auto scalar = [&](float value) { return Constant(F32({}, {dice_.OneIn(5) ? 2 * value : value})); };
    const auto sixth = [&](Endpoint x) {
      return dice_.OneIn(2) ? Op("RealDiv", {x, scalar(6)}) : Op("Mul", {scalar(1.0F / 6), x});
    };
    if (dice_.OneIn(2)) {
      y_ = Op(dice_.OneIn(5) ? "Sub" : "Mul", {y_, Op("Sigmoid", {y_})});
      return;
    }
    const Endpoint gate = Op("Relu6", {Op("AddV2", {y_, scalar(3)})});
    y_ = dice_.OneIn(2) ? Op("Mul", {y_, sixth(gate)}) : sixth(Op("Mul", {gate, y_}));
  }

  void JoinOrOperate() {
    if (dice_.OneIn(4) && shape_.back() > 2) return JoinOrSlice();
    y_ = Op(dice_.Pick<const char*>({"Mul", "Sub"}), {Operand(), y_});
  }

  // Any of its axes may be 1, and it may widen a batch of 1.
  Endpoint Operand() {
    Shape shape = shape_;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (dice_.OneIn(4)) shape.Set(axis, 1);
    }
    if (shape_[0] == 1 && dice_.OneIn(5)) {
      shape.Set(0, 2);
      shape_.Set(0, 2);
    }
    return Input(shape);
  }

  void AddProduct() {
    const int64_t inputs = shape_.back();
    const int64_t outputs = dice_.Pick({1, 16, 24, 65, 130});
    if (shape_.rank() == 4) {
      y_ = Op("Conv2D", {y_, Weights({1, 1, inputs, outputs}, inputs)},
              {{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("SAME")}});
    } else {
      const bool flips = dice_.OneIn(3);
      y_ = Op("BatchMatMulV2", {y_, Weights(flips ? Shape{outputs, inputs} : Shape{inputs, outputs}, inputs)},
              {{"adj_y", flips}});
    }
    SetChannels(outputs);
    AddTail();
  }

  void AddWindow(const std::string& op) {
    const bool is_sequence = shape_.rank() == 3;
    const bool is_pool = op.ends_with("Pool");
    const int64_t size = dice_.Pick({1, 2, 3, 3, 5});
    const int64_t height = is_sequence ? 1 : size;
    const int64_t stride = dice_.Pick({1, 1, 2});
    const int64_t dilation = stride == 1 && !is_pool && dice_.OneIn(4) ? 2 : 1;
    const int64_t inputs = shape_.back();
    Attrs attrs = {{"strides", IntList({1, stride, stride, 1})}, {"padding", Str("SAME")}};
    if (is_sequence) y_ = Op("ExpandDims", {y_, Constant(I32({}, {1}))});
    if (is_pool) {
      attrs.Set("ksize", IntList({1, size, size, 1}));
      y_ = Op(op, {y_}, attrs);
    } else {
      const bool is_depthwise = op != "Conv2D";
      if (!is_depthwise) SetChannels(dice_.Pick({5, 32, 70}));
      attrs.Set("dilations", IntList({1, dilation, dilation, 1}));
      const Shape filter = {height, size, inputs, is_depthwise ? 1 : shape_.back()};
      y_ = Op(op, {y_, Weights(filter, height * size * (is_depthwise ? 1 : inputs))}, attrs);
    }
    if (is_sequence) y_ = Op("Squeeze", {y_}, {{"squeeze_dims", IntList({1})}});
    for (int axis = 1; axis + 1 < shape_.rank(); ++axis)
      shape_.Set(axis, (shape_[axis] + stride - 1) / stride);
    if (!is_pool) AddTail();
  }

  void AddTail() {
    if (dice_.OneIn(2)) y_ = Op("BiasAdd", {y_, Weights({shape_.back()})});
    // The buffer of a Cumsum can be taken over.
    if (dice_.OneIn(4)) y_ = Op("AddV2", {y_, Op("Cumsum", {Operand(), Constant(I32({}, {0}))})});
    if (dice_.OneIn(2)) y_ = Op(dice_.Pick<const char*>({"Relu", "Relu6", "LeakyRelu", "Tanh"}), {y_});
    if (dice_.OneIn(10)) Fetch(y_);
  }

  Dice dice_;
  Shape shape_;
  Endpoint y_;
};

}  // namespace runnel::test
