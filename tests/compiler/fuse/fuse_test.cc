#include "compiler/fuse/fuse.h"

#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

Attrs WindowAttrs(std::string_view padding, int64_t stride = 1) {
  return {{"strides", IntList({1, stride, stride, 1})}, {"padding", Str(padding)}};
}

Endpoint BatchNorm(GraphBuilder& g, Endpoint x, int64_t channels, bool is_training = false) {
  const auto noise = [&](uint32_t seed) { return g.Constant(Noise({channels}, seed)); };
  return g.Op("FusedBatchNormV3", {x, noise(1), noise(2), noise(3), noise(4)},
              {{"U", DType::kFloat}, {"epsilon", 1.5F}, {"is_training", is_training}});
}

Endpoint Pad(GraphBuilder& g, Endpoint x, int32_t before, int32_t after) {
  return g.Op("Pad", {x, g.Constant(I32({4, 2}, {0, 0, before, after, after, before, 0, 0}))});
}

// A product and a random run of nodes after it, with operands of all the shapes that broadcast.
class RandomGraph : public GraphBuilder {
 public:
  explicit RandomGraph(uint32_t seed) : dice_(seed) {
    Endpoint y = Product();
    for (int64_t left = dice_.Between(0, 5); left > 0; --left) {
      if (dice_.OneIn(12)) Fetch(y);
      y = Follower(y);
    }
    Fetch(y);
  }

 private:
  Endpoint Value(const Shape& shape) {
    const Tensor value = Noise(shape, dice_.Between(0, 1000));
    if (dice_.OneIn(2)) return Constant(value);
    return dice_.OneIn(2) ? Feed(value) : Op("Neg", {Feed(value)});  // Neg's buffer can be taken over.
  }

  Endpoint Product() {
    const int64_t n = dice_.Pick({1, 3, 16, 40, 72});
    const int64_t kind = dice_.Between(0, 4);
    shape_ = kind == 0 ? Shape{5, n} : kind < 3 ? Shape{2, 5, n} : Shape{2, 5, 5, n};
    input_ = Value(shape_);
    const bool flip = dice_.OneIn(2);
    if (kind == 0) return Op("MatMul", {input_, Value({n, n})}, {{"transpose_b", flip}});
    if (kind == 1) return Op("BatchMatMulV2", {input_, Value(flip ? Shape{2, n, n} : Shape{n, n})});
    if (kind == 2) {
      return Op("Einsum", {input_, Value({n, n})},
                {{"N", Int(2)}, {"equation", Str(flip ? "abc,dc->abd" : "abc,cd->abd")}});
    }
    const int64_t size = dice_.Pick({1, 3});
    const Endpoint image = flip && size == 3 ? Pad(*this, input_, 0, 2) : input_;
    return Op(kind == 3 ? "Conv2D" : "DepthwiseConv2dNative",
              {image, Value({size, size, n, kind == 3 ? n : 1})}, WindowAttrs(flip ? "VALID" : "SAME"));
  }

  Endpoint Follower(Endpoint y) {
    const int64_t n = shape_.back();
    const int64_t kind = dice_.Between(0, 9);
    if (kind < 2) return Op("BiasAdd", {y, Value({n})});
    if (kind < 4) return Op(dice_.Pick<const char*>({"Relu", "Relu6", "LeakyRelu"}), {y});
    if (kind == 4 && shape_.rank() == 4) return BatchNorm(*this, y, n, dice_.OneIn(5));
    Shape larger = shape_;
    larger.Insert(0, 1);
    const Shape shape = dice_.Pick<Shape>({{}, {n}, {n}, {1, n}, {5, 1}, {5, n}, shape_, shape_, larger});
    if (shape.rank() > shape_.rank()) shape_ = shape;
    const Endpoint other = dice_.OneIn(6) ? input_ : Value(shape);
    if (other == input_ && shape == larger) shape_.Erase(0);
    const std::string op = dice_.Pick<const char*>({"AddV2", "AddV2", "Add", "Mul", "Sub"});
    return dice_.OneIn(2) ? Op(op, {y, other}) : Op(op, {other, y});
  }

  Dice dice_;
  Shape shape_;
  Endpoint input_;
};

TEST(FuseKernels, FiltersPackedInPlaceServeEveryAlgorithm) {
  // Pointwise, by patches, by Winograd, in groups, and with a stride that only the plain loop takes.
  const std::array<int64_t, 4> cases[] = {
      {1, 1, 256, 1}, {3, 2, 32, 1}, {3, 1, 32, 1}, {3, 1, 32, 2}, {3, 1 << 17, 32, 1}};
  for (const auto& [size, stride, inputs, groups] : cases) {
    GraphBuilder graphs[2];
    for (GraphBuilder& g : graphs) {
      const Endpoint image = g.Feed(Noise({1, 24, 24, inputs * groups}, 1));
      const Endpoint filter = g.Constant(Noise({size, size, inputs, 80}, 2));
      g.Fetch(BatchNorm(g, g.Op("Conv2D", {image, filter}, WindowAttrs("SAME", stride)), 80));
    }
    FuseKernels(graphs[0].graph);
    EXPECT_TRUE(graphs[0].graph.targets[0]->inputs[0].node->attrs.Has("_is_packed"));
    EXPECT_TRUE(RunsAlike(graphs[0], graphs[1], 1e-3)) << size << " " << stride << " " << groups;
  }
}

TEST(FuseKernels, FusedEqualsUnfused) {
  int fused_graphs = 0;
  for (uint32_t seed = 0; seed < 800; ++seed) {
    RandomGraph plain(seed);
    RandomGraph fused(seed);
    FuseKernels(fused.graph);
    SCOPED_TRACE(Cat("seed ", seed, ": ", plain.Ops(), " became ", fused.Ops()));
    fused_graphs += fused.Ops().find("_Runnel") != std::string::npos ? 1 : 0;
    const std::vector<Tensor> wanted = plain.Run();
    const std::vector<Tensor> got = fused.Run();
    for (size_t i = 0; i < wanted.size(); ++i) ASSERT_TRUE(TensorsMatch(got[i], wanted[i], 1e-4));
  }
  EXPECT_GT(fused_graphs, 400);
}

struct Pattern {
  std::string fused_ops;
  std::function<Endpoint(GraphBuilder& g, Endpoint x, Endpoint convolved)> build;
};

TEST(FuseKernels, FusesWhatItMayAndNoMore) {
  const auto filter = [](GraphBuilder& g) { return g.Constant(Noise({3, 3, 4, 4}, 1)); };
  const auto pool = [](GraphBuilder& g, Endpoint x) {
    Attrs attrs = WindowAttrs("VALID", 2);
    attrs.Set("ksize", IntList({1, 3, 3, 1}));
    return g.Op("MaxPool", {x}, attrs);
  };
  const std::vector<Pattern> patterns = {
      {"_RunnelConv2D",
       [](auto& g, auto x, auto y) {
         return g.Op("Relu", {g.Op("AddV2", {x, BatchNorm(g, y, 4)})});
       }},
      {"Conv2D _RunnelConv2D",
       [&](auto& g, auto x, auto y) {
         return g.Op("AddV2", {y, g.Op("Conv2D", {x, filter(g)}, WindowAttrs("SAME"))});
       }},
      {"Conv2D Conv2D",
       [&](auto& g, auto, auto y) {
         return g.Op("Conv2D", {Pad(g, y, 0, 1), filter(g)}, WindowAttrs("VALID", 2));
       }},
      {"Conv2D Pad Conv2D",
       [&](auto& g, auto, auto y) {
         return g.Op("Conv2D", {Pad(g, y, 1, 1), filter(g)}, WindowAttrs("SAME"));
       }},
      {"_RunnelConv2D MaxPool",
       [&](auto& g, auto, auto y) { return pool(g, Pad(g, g.Op("Relu", {y}), 1, 1)); }},
      {"Conv2D Pad MaxPool", [&](auto& g, auto, auto y) { return pool(g, Pad(g, y, 1, 1)); }},
      {"Conv2D AddV2",
       [](auto& g, auto, auto y) {
         return g.Op("AddV2", {y, y});
       }},
      {"Conv2D Mul",
       [](auto& g, auto, auto y) {
         return g.Op("Mul", {y, g.Constant(F32({}, {INFINITY}))});
       }},
      {"Conv2D FusedBatchNormV3",
       [](auto& g, auto, auto y) {
         return Endpoint{BatchNorm(g, y, 4).node, 1};
       }},
      {"Conv2D Relu",
       [](auto& g, auto, auto y) {
         const Endpoint relu = g.Op("Relu", {y});
         relu.node->controls = {y.node};
         return relu;
       }},
  };
  for (const Pattern& pattern : patterns) {
    GraphBuilder graphs[2];
    for (GraphBuilder& g : graphs) {
      const Endpoint x = g.Feed(Noise({1, 6, 6, 4}, 2));
      g.Fetch(pattern.build(g, x, g.Op("Conv2D", {x, filter(g)}, WindowAttrs("SAME"))));
    }
    FuseKernels(graphs[1].graph);
    EXPECT_EQ(graphs[1].Ops(), pattern.fused_ops);
    EXPECT_TRUE(TensorsMatch(graphs[1].Run()[0], graphs[0].Run()[0], 1e-4)) << pattern.fused_ops;
  }
}

TEST(FuseKernels, ActivationsKeepNaN) {
  const std::pair<std::string, Shape> products[] = {{"Conv2D", {1, 1, 4, 4}},
                                                    {"Conv2D", {2, 2, 4, 4}},
                                                    {"Conv2D", {2, 2, 2, 4}},
                                                    {"DepthwiseConv2dNative", {2, 2, 4, 1}}};
  const Tensor nans = Tensor::Vector(std::vector<float>(16, NAN)).Reshaped({1, 2, 2, 4});
  for (const auto& product : products) {
    for (const std::string activation : {"Relu", "Relu6", "LeakyRelu"}) {
      GraphBuilder g;
      const Endpoint filter = g.Constant(Noise(product.second, 1));
      g.Fetch(g.Op(activation, {g.Op(product.first, {g.Feed(nans), filter}, WindowAttrs("SAME"))}));
      FuseKernels(g.graph);
      EXPECT_EQ(g.Ops(), "_Runnel" + product.first);
      EXPECT_TRUE(TensorsMatch(g.Run()[0], nans)) << activation << " after " << Cat(product.second);
    }
  }
}

TEST(FuseKernels, KeepsControlInputs) {
  GraphBuilder g;
  const Endpoint x = g.Feed(Noise({2, 2}, 1));
  const Endpoint relu = g.Op("Relu", {g.Op("MatMul", {x, x})});
  relu.node->inputs[0].node->controls = {g.Op("Neg", {x}).node};
  relu.node->controls = {g.Op("Abs", {x}).node};
  g.Fetch(relu);
  FuseKernels(g.graph);
  EXPECT_EQ(g.Ops(), "Neg Abs _RunnelMatMul");
}

TEST(FuseKernels, BadAddendsStillFailAndAreNamed) {
  for (const std::string op : {"BiasAdd", "AddV2"}) {
    GraphBuilder g;
    const Endpoint x = g.Feed(Noise({3, 3}, 1));
    const Endpoint sum = g.Op(op, {g.Op("MatMul", {x, x}), g.Feed(Noise({op == "BiasAdd" ? 1 : 2}, 2))});
    const std::string name = sum.node->name;
    g.Fetch(sum);
    FuseKernels(g.graph);
    EXPECT_EQ(g.Ops(), "_RunnelMatMul");
    EXPECT_TRUE(Fails([&] { g.Run(); }, Code::kInvalidArgument, name));
  }
}

}  // namespace
}  // namespace runnel::test
