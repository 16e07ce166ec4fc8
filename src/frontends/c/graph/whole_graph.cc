#include "formats/graph_bytes.h"
#include "formats/graph_proto.h"
#include "frontends/c/graph/graph.h"
#include "frontends/c/values/attributes.h"
#include "graph/shapes/rule.h"

using namespace runnel;
using namespace runnel::c_api;

TF_Graph* TF_NewGraph() {
  return Logged([] {
    const auto graph = std::make_shared<TF_Graph>();
    graph->self = graph;
    return graph.get();
  });
}

void TF_DeleteGraph(TF_Graph* graph) {
  if (graph != nullptr) std::exchange(graph->self, nullptr).reset();
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  return Logged([&] {
    const auto lock = Lock(graph);
    return graph->Find(Text(name, "the name"));
  });
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  return Logged([&] {
    const auto lock = Lock(graph);
    return Need(position, "the position") < graph->mark().operations ? &graph->operation((*position)++)
                                                                     : nullptr;
  });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    Fill(graph_def, SerializeGraph(graph->Since({})));
  });
}

void TF_GraphGetOpDef(TF_Graph* graph, const char* op, TF_Buffer* op_def, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    proto::OpDef message;
    SignatureToProto(graph->SignatureOf(Text(op, "the op's name")), message);
    Fill(op_def, message.SerializeAsString());
  });
}

void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    proto::VersionDef message;
    message.set_producer(graph->producer_version);
    Fill(version_def, message.SerializeAsString());
  });
}

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status) {
  return Report(
      status,
      [&] {
        const auto lock = Lock(graph);
        const PartialShape& shape = graph->FactsOf(graph->Own(output)).shape;
        return shape.known_rank ? static_cast<int>(shape.dims.size()) : -1;
      },
      -1);
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims,
                            TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    const PartialShape& shape = graph->FactsOf(graph->Own(output)).shape;
    const int64_t rank = shape.known_rank ? std::ssize(shape.dims) : -1;
    Require(rank == num_dims, "the rank of '", NameOf(graph->Own(output)), "' is ", rank, " and not ",
            num_dims, "; ask TF_GraphGetTensorNumDims first");
    std::ranges::copy(Declared(shape).dims, Array(dims, std::ssize(shape.dims), "sizes").begin());
  });
}

void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int num_dims,
                            TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    graph->DeclareShape(graph->Own(output), ToPartialShape(dims, num_dims));
  });
}
