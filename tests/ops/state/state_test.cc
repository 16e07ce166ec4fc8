#include <fstream>

#include "compiler/program.h"
#include "ops/state/accumulator.h"
#include "ops/state/queue.h"
#include "support/op_harness.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

using enum DType;

// An anonymous resource lives in its handle, so single ops can share it.
Tensor NewVariable(const Tensor& value) {
  Tensor handle = RunOp("VarHandleOp", {},
                        {{"dtype", value.dtype()},
                         {"shape", PartialShape()},
                         {"shared_name", Str("cd2c89b7-88b7-44c8-ad83-06c2a9158347")}})[0];
  RunOp("AssignVariableOp", {handle, value});
  return handle;
}
Tensor Read(const Tensor& variable) { return RunOp("ReadVariableOp", {variable}, {{"dtype", kFloat}})[0]; }

TEST(Variables, UpdatesLeaveEarlierReadsAlone) {
  const Tensor start = F32({3, 2}, {1, 2, 3, 4, 5, 6});
  const Tensor rows = I32({2}, {2, 2});
  const std::vector<OpCase> cases = {
      {"AssignSubVariableOp", {start}, {}, {F32({3, 2}, {0, 0, 0, 0, 0, 0})}},
      {"ResourceScatterAdd", {rows, F32({2, 2}, {1, 2, 3, 4})}, {}, {F32({3, 2}, {1, 2, 3, 4, 9, 12})}},
      {"ResourceScatterMul", {rows, F32({}, {2})}, {}, {F32({3, 2}, {1, 2, 3, 4, 20, 24})}},
      {"ResourceScatterNdUpdate",
       {I32({1, 2}, {1, 0}), F32({1}, {9})},
       {},
       {F32({3, 2}, {1, 2, 9, 4, 5, 6})}},
      {"ResourceApplyGradientDescent", {F32({}, {0.5}), start}, {}, {F32({3, 2}, {0.5, 1, 1.5, 2, 2.5, 3})}},
      {"ResourceStridedSliceAssign",
       {I32({1}, {0}), I32({1}, {3}), I32({1}, {2}), F32({}, {0})},
       {},
       {F32({3, 2}, {0, 0, 3, 4, 0, 0})}},
  };
  for (OpCase update : cases) {
    const Tensor variable = NewVariable(start.Clone());
    const Tensor before = Read(variable);
    update.inputs.insert(update.inputs.begin(), variable);
    RunOp(update.op, update.inputs);
    EXPECT_TRUE(TensorsMatch(Read(variable), update.expected[0])) << update.op;
    EXPECT_TRUE(TensorsMatch(before, start)) << update.op;
  }
}

TEST(Variables, AnInplaceOpChangesItsInputButNoConstant) {
  const Attrs floats{{"T", kFloat}};
  const auto run = [&](const std::vector<NodeSpec>& sources, const std::vector<std::string>& fetches) {
    std::vector<NodeSpec> nodes = {Const("row", I32({1}, {1})), Const("one", F32({1}, {1})),
                                   Op("add", "InplaceAdd", {"x", "row", "one"}, floats),
                                   Op("late", "Identity", {"x", "^add"}, floats)};
    nodes.insert(nodes.end(), sources.begin(), sources.end());
    const Program program(Lowered(nodes, fetches), std::make_shared<Device>(), {});
    program.Run(std::make_shared<Step>(), {});
    return program.Run(std::make_shared<Step>(), {})[0];
  };
  const Tensor zeros = Tensor::Zeros(kFloat, {5});
  EXPECT_TRUE(TensorsMatch(run({Const("x", zeros)}, {"late"}), F32({5}, {0, 1, 0, 0, 0})));

  const Tensor variable = NewVariable(zeros);
  run({Const("v", variable), Op("x", "ReadVariableOp", {"v"}, {{"dtype", kFloat}})}, {"add"});
  EXPECT_TRUE(TensorsMatch(Read(variable), F32({5}, {0, 2, 0, 0, 0})));
  EXPECT_TRUE(TensorsMatch(zeros, Tensor::Zeros(kFloat, {5})));

  const Tensor column = NewVariable(Tensor::Zeros(kFloat, {3, 1}));
  run({Const("v", column), Op("read", "ReadVariableOp", {"v"}, {{"dtype", kFloat}}),
       Op("x", "Squeeze", {"read"}, floats)},
      {"add"});
  EXPECT_TRUE(TensorsMatch(Read(column), F32({3, 1}, {0, 2, 0})));
}

TEST(Variables, BadUpdatesChangeNothing) {
  const Tensor v = NewVariable(F32({2}, {1, 2}));
  CheckOpFailures({
      {"ResourceScatterUpdate", {v, I32({2}, {0, 2}), F32({2}, {7, 7})}, {}, "is not in [0, 2)"},
      {"ResourceScatterUpdate", {v, I32({1}, {0}), F32({2}, {7, 7})}, {}, "updates must be"},
      {"AssignAddVariableOp", {v, F32({1}, {7})}, {}, "shapes must be equal"},
      {"AssignVariableOp", {v, I32({}, {7})}, {}, "holds float"},
      {"AssignVariableOp", {v, F32({}, {7})}, {{"validate_shape", true}}, "shapes of both"},
      {"ResourceScatterDiv", {NewVariable(I32({1}, {1})), I32({1}, {0}), I32({}, {0})}, {}, "by zero"},
      {"QueueSizeV2", {v}, {}, "is no queue"},
  });
  EXPECT_TRUE(TensorsMatch(Read(v), F32({2}, {1, 2})));
}

TEST(Lists, AreValues) {
  const Attrs floats{{"element_dtype", kFloat}};
  const Tensor unknown = I32({}, {-1});
  const Tensor empty = RunOp("TensorListReserve", {unknown, I32({}, {3})}, floats)[0];
  const Tensor list = RunOp("TensorListSetItem", {empty, I32({}, {1}), F32({2}, {1, 2})})[0];
  const Tensor sent = Tensor::Scalar(DecodeVariant(list.scalar<Variant>()->Encode()));
  CheckOps({
      {"TensorListStack", {sent, unknown}, floats, {F32({3, 2}, {0, 0, 1, 2, 0, 0})}},
      {"TensorListStack",
       {RunOp("AddN", {list, list})[0], unknown},
       floats,
       {F32({3, 2}, {0, 0, 2, 4, 0, 0})}},
      {"TensorListGetItem", {empty, I32({}, {1}), I32({1}, {1})}, floats, {F32({1}, {0})}},
  });
  CheckOpFailures({
      {"TensorListStack", {empty, unknown}, floats, "fully defined element_shape"},
      {"TensorListGetItem", {list, I32({}, {3}), unknown}, floats, "in a list with 3 elements"},
      {"TensorListPushBack", {list, I32({}, {3})}, {}, "list elements float"},
      {"OptionalHasValue", {list}, {}, "another type"},
      {"TensorListReserve", {unknown, I32({}, {1 << 30})}, floats, "limit", Code::kResourceExhausted},
  });
}

TEST(TensorArrays, GradientWritesAddUp) {
  const auto gradient = [](const char* name) {
    return Op(name, "TensorArrayGradV3", {"array", "flow"}, {{"source", Str("g")}});
  };
  const Program program(
      Lowered({Const("size", 2), Const("index", 1), Const("x", I32({2}, {3, 4})),
               Const("all", I32({2}, {1, 0})), Op("array", "TensorArrayV3", {"size"}),
               Op("flow", "TensorArraySplitV3", {"array", "x", "lengths", "array:1"}),
               Const("lengths", I64({2}, {1, 1})), gradient("g1"), gradient("g2"),
               Const("term", I32({1}, {5})), Op("w1", "TensorArrayWriteV3", {"g1", "index", "term", "g1:1"}),
               Op("w2", "TensorArrayWriteV3", {"g2", "index", "term", "w1"}),
               Op("y", "TensorArrayGatherV3", {"g1", "all", "w2"})},
              {"y"}),
      std::make_shared<Device>(), {});
  for (int step = 0; step < 2; ++step) {
    EXPECT_TRUE(TensorsMatch(program.Run(std::make_shared<Step>(), {})[0], I32({2, 1}, {10, 0})));
  }
}

TEST(Tables, ReadVocabulariesAsPeopleSaveThem) {
  const TemporaryFolder folder;
  const auto load = [&](std::string_view text) {
    std::ofstream(folder / "words") << text;
    Tensor table = RunOp("AnonymousHashTable", {}, {{"key_dtype", kString}, {"value_dtype", kInt64}})[0];
    RunOp("InitializeTableFromTextFileV2", {table, Strings({}, {folder / "words"})},
          {{"key_index", Int(-2)}, {"value_index", Int(-1)}});
    return table;
  };
  for (const char* text : {"x\ny\n", "x\ny", "x\r\ny\r\n"}) {
    CheckOps({{"LookupTableFindV2",
               {load(text), Strings({3}, {"y", "x", "z"}), I64({}, {-1})},
               {},
               {I64({3}, {1, 0, -1})}}});
  }
  EXPECT_TRUE(Fails([&] { load("x\n\ny"); }, Code::kInvalidArgument, "words': line 2 is empty"));
  EXPECT_TRUE(Fails([&] { load("x\nx"); }, Code::kFailedPrecondition, "same key 'x'"));
}

TEST(Tables, ADenseTableFindsKeysPastRemovedOnes) {
  const Tensor table = RunOp("AnonymousMutableDenseHashTable", {I64({}, {-1}), I64({}, {-2})},
                             {{"value_dtype", kInt32}, {"initial_num_buckets", Int(4)}})[0];
  // These keys share a bucket.
  RunOp("LookupTableInsertV2", {table, I64({2}, {0, 64}), I32({2}, {1, 2})});
  RunOp("LookupTableRemoveV2", {table, I64({1}, {0})});
  RunOp("LookupTableInsertV2", {table, I64({1}, {64}), I32({1}, {3})});
  CheckOps({{"LookupTableSizeV2", {table}, {}, {I64({}, {1})}},
            {"LookupTableFindV2", {table, I64({2}, {64, 0}), I32({}, {9})}, {}, {I32({2}, {3, 9})}}});
  CheckOpFailures({
      {"LookupTableInsertV2", {table, I64({1}, {-2}), I32({1}, {3})}, {}, "deleted_key"},
      {"LookupTableImportV2", {table, I64({3, 1}, {1, 2, 3}), I32({3, 1}, {1, 2, 3})}, {}, "power of 2"},
  });
}

TEST(Maps, AreValuesThatCanBeSent) {
  const Tensor key = Strings({}, {"k"});
  const Tensor empty = RunOp("EmptyTensorMap", {})[0];
  const Tensor map = RunOp("TensorMapInsert", {empty, key, F32({1}, {2})})[0];
  const Tensor sent = Tensor::Scalar(DecodeVariant(map.scalar<Variant>()->Encode()));
  CheckOps({{"TensorMapSize", {empty}, {}, {I32({}, {0})}},
            {"TensorMapLookup",
             {RunOp("AddN", {sent, map})[0], key},
             {{"value_dtype", kFloat}},
             {F32({1}, {4})}}});
  CheckOpFailures({{"TensorMapLookup", {map, key}, {{"value_dtype", kInt32}}, "holds float"},
                   {"TensorArraySizeV2",
                    {Strings({2}, {"a", "b"}), F32({}, {0})},
                    {},
                    "no TensorArray",
                    Code::kNotFound}});
}

TEST(Accumulators, ServeTakersInOrder) {
  const auto sums = std::make_shared<Accumulator>(Accumulator::Options{.dtype = kFloat});
  std::string log;
  const auto take = [&](int32_t count, Cancellation& cancellation) {
    const auto attempt = [&, count] {
      const std::optional<Gradient> mean = sums->TryToTake(count);
      if (mean) log += Cat(mean->values.scalar<float>(), " ");
      return mean.has_value();
    };
    sums->When(cancellation, attempt, [&](const Status& status) { log += status.ok() ? "ok " : "failed "; });
  };
  Cancellation first, never;
  take(3, first);
  take(1, never);
  take(1, never);
  sums->Apply(0, {F32({}, {2})});
  sums->Apply(0, {F32({}, {4})});
  EXPECT_EQ(log, "");
  first.Cancel(DeadlineExceeded("late").status());
  EXPECT_EQ(std::exchange(log, ""), "3 failed ok ");
  sums->Apply(0, {F32({}, {9})});
  EXPECT_EQ(sums->count(), 0);
  sums->OnCleared();
  EXPECT_EQ(log, "failed ");
}

class QueueTest : public ::testing::Test {
 protected:
  Queue::Callback Log(const std::string& name) {
    return [this, name](const Status& status, const std::deque<Queue::Tuple>& tuples) {
      log += Cat(name, "=", status.ok() ? "" : absl::StatusCodeToString(status.code()));
      for (const Queue::Tuple& tuple : tuples) log += status.ok() ? Cat(tuple[0].ToInt()) : "";
      log += " ";
    };
  }
  void Put(std::initializer_list<int32_t> values) {
    std::deque<Queue::Tuple> tuples;
    for (const int32_t value : values) tuples.push_back({Tensor::Scalar(value)});
    queue->Enqueue(tuples, never, Log("put"));
  }

  Cancellation never;
  std::shared_ptr<Queue> queue =
      std::make_shared<Queue>(Queue::Options{.dtypes = {kInt32}, .capacity = 2}, Philox());
  std::string log;
};

TEST_F(QueueTest, BatchesPassThroughASmallerCapacity) {
  queue->Dequeue(3, false, never, Log("a"));
  queue->Dequeue(1, false, never, Log("b"));
  Put({1, 2, 3, 4, 5, 6, 7});
  queue->Close(false, never, Log("close"));
  EXPECT_EQ(std::exchange(log, ""), "a=123 b=4 ");
  queue->Dequeue(5, true, never, Log("c"));
  queue->Dequeue(1, false, never, Log("d"));
  EXPECT_EQ(log, "put= close= c=567 d=OUT_OF_RANGE ");
}

TEST_F(QueueTest, ACancelledDequeueLosesNothing) {
  Cancellation cancellation;
  Put({1, 2});
  queue->Dequeue(3, false, cancellation, Log("a"));
  queue->Dequeue(2, false, never, Log("b"));
  cancellation.Cancel(DeadlineExceeded("late").status());
  EXPECT_EQ(log, "put= a=DEADLINE_EXCEEDED b=12 ");
}

TEST_F(QueueTest, ClearingEndsEveryWait) {
  Put({1, 2, 3});
  queue->OnCleared();
  queue->Dequeue(1, false, never, Log("a"));
  EXPECT_EQ(log, "put=CANCELLED a=OUT_OF_RANGE ");
}

}  // namespace
}  // namespace runnel::test
