#include <limits>

#include "kernels/cast.h"
#include "ops/math/specials.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Reduction, AxesAndScans) {
  const Tensor x = F32({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor zero = I32({}, {0});
  const Tensor last = I32({}, {-1});
  CheckOps({
      {"Sum", {x, last}, {{"keep_dims", true}}, {F32({2, 1}, {6, 15})}},
      {"Prod", {x, I64({2}, {1, 0})}, {}, {F32({}, {720})}},
      {"Mean", {x, zero}, {}, {F32({3}, {2.5, 3.5, 4.5})}},
      {"Mean", {I32({2}, {2'000'000'000, 2'000'000'003}), zero}, {}, {I32({}, {2'000'000'001})}},
      {"Mean", {F32({0}, {}), zero}, {}, {F32({}, {kNan})}},
      {"Max", {F32({0, 2}, {}), zero}, {}, {F32({2}, {-kInf, -kInf})}},
      {"Min", {F32({2, 2}, {1, kNan, 4, 3}), last}, {}, {F32({2}, {kNan, 3})}},
      {"Min", {x, I32({0}, {})}, {}, {x}},
      {"EuclideanNorm", {F32({2}, {3, -4}), zero}, {}, {F32({}, {5})}},
      {"All", {Bools({2, 2}, {true, true, true, false}), last}, {}, {Bools({2}, {true, false})}},
      {"Cumsum", {x, last}, {{"exclusive", true}, {"reverse", true}}, {F32({2, 3}, {5, 3, 0, 11, 6, 0})}},
      {"Cumprod", {x, zero}, {}, {F32({2, 3}, {1, 2, 3, 4, 10, 18})}},
  });
}

TEST(Reduction, SumsAgreeWithTheirDefinition) {
  Dice dice(2);
  for (uint32_t trial = 0; trial < 150; ++trial) {
    Shape shape;
    Shape kept;
    std::vector<int64_t> axes;
    for (int64_t rank = dice.Between(1, 5); rank > 0 && shape.elements() < 100; --rank) {
      const bool is_reduced = dice.OneIn(2);
      if (is_reduced) axes.push_back(shape.rank());
      shape.Append(dice.Pick({1, 2, 3, 5, 67, 2100}));
      kept.Append(is_reduced ? 1 : shape.back());
    }
    const Tensor x = Noise(shape, trial);
    Tensor sums = Tensor::Zeros(DType::kDouble, kept);
    for (int64_t i = 0; i < x.elements(); ++i) {
      int64_t target = 0;
      for (int axis = 0; axis < x.rank(); ++axis) {
        target = target * kept[axis] + i / shape.Product(axis + 1, x.rank()) % kept[axis];
      }
      sums.mutable_data<double>()[target] += x.data<float>()[i];
    }
    const Tensor actual = RunOp("Sum", {x, Tensor::Vector(axes)}, {{"keep_dims", true}})[0];
    ASSERT_TRUE(TensorsMatch(actual, CastTo(DType::kFloat, sums), 1e-4)) << Cat(shape, " to ", kept);
  }
}

TEST(Reduction, LongSumsKeepTheirAccuracy) {
  const Tensor tenths = RunOp("Fill", {I32({2}, {1'000'000, 2}), F32({}, {0.1})})[0];
  CheckOps({{"Mean", {tenths, I32({}, {0})}, {}, {F32({2}, {0.1, 0.1})}},
            {"Sum", {tenths, I32({2}, {0, 1})}, {}, {F32({}, {200'000})}}},
           2e-6);
}

TEST(Reduction, Rankings) {
  const Tensor x = F32({2, 4}, {1, 7, 7, -2, 0, 3, 9, 3});
  CheckOps({
      {"ArgMax", {x, I32({}, {1})}, {}, {I64({2}, {1, 2})}},
      {"ArgMin", {x, I32({}, {0})}, {{"output_type", DType::kInt32}}, {I32({4}, {1, 1, 0, 0})}},
      {"TopKV2", {x, I32({}, {2})}, {}, {F32({2, 2}, {7, 7, 9, 3}), I32({2, 2}, {1, 2, 2, 1})}},
      {"NthElement", {x, I32({}, {1})}, {}, {F32({2}, {1, 3})}},
      {"InTopKV2", {x, I32({2}, {2, 1}), I32({}, {1})}, {}, {Bools({2}, {true, false})}},
      {"UpperBound", {I32({1, 3}, {1, 3, 3}), I32({1, 2}, {3, 0})}, {}, {I32({1, 2}, {3, 0})}},
      {"LowerBound", {I32({1, 3}, {1, 3, 3}), I32({1, 2}, {3, 4})}, {}, {I32({1, 2}, {1, 3})}},
  });
}

TEST(Reduction, SegmentsBinsAndSequences) {
  const Tensor x = F32({3}, {-1, -2, -4});
  const Tensor ids = I32({3}, {0, 0, 2});
  const Tensor three = I32({}, {3});
  CheckOps({
      {"SegmentMax", {x, ids}, {}, {F32({3}, {-1, 0, -4})}},
      {"SegmentMean", {x, ids}, {}, {F32({3}, {-1.5, 0, -4})}},
      {"UnsortedSegmentSum", {x, I32({3}, {1, -1, 1}), three}, {}, {F32({3}, {0, -5, 0})}},
      {"SparseSegmentMean", {x, I32({3}, {2, 1, 0}), ids}, {}, {F32({3}, {-3, 0, -1})}},
      {"SparseSegmentMeanGrad", {x, I32({3}, {2, 1, 1}), ids, three}, {}, {F32({3}, {0, -4.5, -0.5})}},
      {"Bincount", {ids, three, x}, {}, {F32({3}, {-3, 0, -4})}},
      {"Bucketize", {x}, {{"boundaries", AttrList{.floats = {-2, -1.5}}}}, {I32({3}, {2, 1, 0})}},
      {"HistogramFixedWidth", {x, F32({2}, {-3, 0}), three}, {}, {I32({3}, {1, 1, 1})}},
      {"Range", {three, I32({}, {-2}), I32({}, {-2})}, {}, {I32({3}, {3, 1, -1})}},
      {"LinSpace", {F32({}, {0}), F32({}, {1}), three}, {}, {F32({3}, {0, 0.5, 1})}},
  });
}

TEST(Reduction, BadArguments) {
  const Tensor x = F32({2}, {1, 2});
  const Tensor zero = I32({}, {0});
  const Tensor one = I32({}, {1});
  CheckOpFailures({
      {"Sum", {x, one}, {}, "Invalid reduction dimension 1"},
      {"Sum", {x, I32({2}, {0, -1})}, {}, "duplicate"},
      {"ArgMax", {F32({0}, {}), zero}, {}, "is empty"},
      {"TopKV2", {x, I32({}, {3})}, {}, "at least k columns"},
      {"SegmentSum", {x, I32({2}, {1, 0})}, {}, "is not sorted"},
      {"SegmentSum", {x, I64({2}, {0, INT64_MAX})}, {}, "is too large"},
      {"UnsortedSegmentSum", {x, I32({2}, {0, 1}), one}, {}, "segment_ids[1] = 1 is out of range"},
      {"SparseSegmentSum", {x, I32({1}, {2}), I32({1}, {0})}, {}, "indices[0] == 2 out of range [0, 2)"},
      {"Bincount", {I32({2}, {0, -1}), one, x}, {}, "non-negative"},
      {"Range", {zero, one, zero}, {}, "delta != 0"},
      {"Range", {F32({}, {0}), F32({}, {kInf}), F32({}, {1})}, {}, "too many elements"},
  });
}

TEST(Segments, LongOnesKeepTheirDigits) {
  constexpr int32_t kLong = 100'000;
  std::vector<int32_t> segments(kLong + 400, 1);
  std::fill_n(segments.begin(), 100, 0);
  std::fill_n(segments.rbegin(), 300, 2);
  const Tensor ids = Tensor::Vector(segments);
  const Tensor tenths = Tensor::Vector(std::vector<float>(segments.size(), 0.1F));
  const Tensor sums = F32({3}, {10, kLong / 10.0F, 30});
  const Tensor places = Tensor::Zeros(DType::kInt64, {kLong, 1});
  CheckOps({{"SegmentSum", {tenths, ids}, {}, {sums}},
            {"SparseSegmentSum", {F32({3}, {0.1F, 0.1F, 0.1F}), ids, ids}, {}, {sums}},
            {"SparseReduceSum",
             {places, tenths.View(0, {kLong}), I64({1}, {1}), I32({}, {0})},
             {},
             {F32({}, {kLong / 10.0F})}}});
}

}  // namespace
}  // namespace runnel::test
