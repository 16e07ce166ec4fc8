// cuBLAS keeps matrices by columns. To it, `out` = a * b by rows is out' = b' * a', so b comes first.
#include <algorithm>
#include <numeric>

#include "cuda/net/map_builder.h"
#include "cuda/runtime/launches.h"

namespace runnel::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr size_t kBatchWorkspaceBytes = 4 << 20;
constexpr int kMostAlgorithms = 8;
// Below this many multiplications, every algorithm takes the time of a launch.
constexpr int64_t kLeastWorkToTune = 1 << 18;
constexpr float kOne = 1;
constexpr float kZero = 0;

int64_t Rows(const View& view) { return view.sizes[view.rank() - 2]; }
int64_t Columns(const View& view) { return view.sizes.back(); }
View BatchOf(View view) {
  view.sizes.resize(view.rank() - 2);
  view.strides.resize(view.sizes.size());
  return view.Coalesced();
}
cublasOperation_t OperationFor(const View& view) {
  return AsMatrix(view)->lies_by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
}
cudaDataType_t DataType(Type type) { return type == Type::kHalf ? CUDA_R_16F : CUDA_R_32F; }
cublasComputeType_t ComputeType(const Workshop& workshop, Type type) {
  const bool rounds = type == Type::kFloat && workshop.context.options.precision == Precision::kTf32;
  return rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

struct Layout : Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> {
  Layout(const View& view, Type type) {
    const Matrix matrix = *AsMatrix(view);
    Check(cublasLtMatrixLayoutCreate(address(), DataType(type),
                                     matrix.lies_by_rows ? Columns(view) : Rows(view),
                                     matrix.lies_by_rows ? Rows(view) : Columns(view), matrix.pitch),
          "describing a matrix");
    const View batch = BatchOf(view);
    if (batch.rank() == 0) return;
    Set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch.sizes[0]));
    Set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch.strides[0]);
  }
  template <class Value>
  void Set(cublasLtMatrixLayoutAttribute_t name, const Value& value) const {
    Check(cublasLtMatrixLayoutSetAttribute(*this, name, &value, sizeof value), "describing a matrix");
  }
};

// A product as cuBLASLt takes it. The residual is its matrix C.
class Matmul {
 public:
  Matmul(Workshop& workshop, const Product& product)
      : handle_(workshop.context.BlasLt()),
        stream_(workshop.context.stream),
        type_(workshop.net.TypeOf(product.out)),
        first_(product.b, type_),
        second_(product.a, type_),
        result_(product.out, type_),
        a_(workshop.AddressOf(product.a)),
        b_(workshop.AddressOf(product.b)),
        out_(workshop.AddressOf(product.out)),
        bias_(workshop.AddressOf(product.epilogue.bias)),
        residual_(workshop.AddressOf(product.epilogue.residual)),
        workspace_(workshop.workspace) {
    Check(cublasLtMatmulDescCreate(operation_.address(), ComputeType(workshop, type_), CUDA_R_32F),
          "describing a product");
    Set(CUBLASLT_MATMUL_DESC_TRANSA, OperationFor(product.b));
    Set(CUBLASLT_MATMUL_DESC_TRANSB, OperationFor(product.a));
    const bool rectifies = product.epilogue.activation == Activation::kRelu;
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        product.epilogue.bias ? (rectifies ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                              : (rectifies ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    if (product.epilogue.bias) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_.get());
  }

  std::vector<cublasLtMatmulHeuristicResult_t> Algorithms(const Product& product, int most) const {
    Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> wishes;
    Check(cublasLtMatmulPreferenceCreate(wishes.address()), "choosing an algorithm");
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      Check(cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof value),
            "choosing an algorithm");
    };
    const auto alignment = [&](const View& view) {
      const View batch = BatchOf(view);
      const int64_t step = std::gcd(view.offset, batch.rank() > 0 ? batch.strides[0] : 0);
      return static_cast<uint32_t>(std::gcd(step * SizeOf(type_), int64_t{256}));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    // Partial sums stay floats.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{type_ == Type::kHalf ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                       : CUBLASLT_REDUCTION_SCHEME_MASK});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(product.b));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(product.a));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
         alignment(product.epilogue.residual.value_or(product.out)));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(product.out));
    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    Check(cublasLtMatmulAlgoGetHeuristic(handle_, operation_, first_, second_, result_, result_, wishes, most,
                                         found.data(), &count),
          "choosing an algorithm");
    found.resize(count);
    return found;
  }

  void Run(const cublasLtMatmulHeuristicResult_t& algorithm) const {
    const bool adds = residual_.block != nullptr;
    Check(cublasLtMatmul(handle_, operation_, &kOne, b_.get(), first_, a_.get(), second_,
                         adds ? &kOne : &kZero, (adds ? residual_ : out_).get(), result_, out_.get(), result_,
                         &algorithm.algo, workspace_->data(), algorithm.workspaceSize, stream_),
          "multiplying");
  }

 private:
  template <class Value>
  void Set(cublasLtMatmulDescAttributes_t name, Value value) const {
    Check(cublasLtMatmulDescSetAttribute(operation_, name, &value, sizeof value), "describing a product");
  }

  cublasLtHandle_t handle_;
  cudaStream_t stream_;
  Type type_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout first_;
  Layout second_;
  Layout result_;
  Address a_;
  Address b_;
  Address out_;
  Address bias_;
  Address residual_;
  std::shared_ptr<Block> workspace_;
};

int64_t WorkOf(const Product& product) { return product.out.elements() * Columns(product.a); }

Launch WithBlasLt(Workshop& workshop, const Product& product) {
  const auto matmul = std::make_shared<const Matmul>(workshop, product);
  std::vector<Candidate> candidates;
  for (const auto& algorithm :
       matmul->Algorithms(product, WorkOf(product) < kLeastWorkToTune ? 1 : kMostAlgorithms)) {
    candidates.emplace_back([matmul, algorithm] {
      return Launch{.calls = {[matmul, algorithm] { matmul->Run(algorithm); }},
                    .workspace_bytes = algorithm.workspaceSize};
    });
  }
  return workshop.Fastest("cuBLASLt " + Describe(workshop.net, product), candidates);
}

// For a batch that one stride cannot describe, such as the heads of several sentences.
Launch WithPointers(Workshop& workshop, const Product& product) {
  const int64_t count = BatchOf(product.out).elements();
  const Type type = workshop.net.TypeOf(product.out);
  std::vector<Address> operands;
  std::vector<char*> pointers;
  for (const View* view : {&product.b, &product.a, &product.out}) {
    const View batch = BatchOf(*view);
    char* const first = operands.emplace_back(workshop.AddressOf(*view)).get();
    for (int64_t index = 0; index < count; ++index) {
      int64_t offset = 0;
      for (int64_t axis = batch.rank() - 1, rest = index; axis >= 0; rest /= batch.sizes[axis--])
        offset += rest % batch.sizes[axis] * batch.strides[axis];
      pointers.push_back(first + offset * SizeOf(type));
    }
  }
  const auto table = std::make_shared<Block>(workshop.context.heap, pointers.size() * sizeof(char*));
  Check(cudaMemcpyAsync(table->data(), pointers.data(), table->bytes(), cudaMemcpyHostToDevice,
                        workshop.context.stream),
        "copying a batch's addresses");
  workshop.context.stream.Wait();
  const auto call = [handle = workshop.context.Blas(), workspace = workshop.workspace,
                     compute = ComputeType(workshop, type), data = DataType(type), product, operands, table,
                     count] {
    auto* const lists = reinterpret_cast<void**>(table->data());
    Check(cublasSetWorkspace(handle, workspace->data(), kBatchWorkspaceBytes), "multiplying");
    Check(cublasGemmBatchedEx_64(handle, OperationFor(product.b), OperationFor(product.a),
                                 Columns(product.out), Rows(product.out), Columns(product.a), &kOne, lists,
                                 data, AsMatrix(product.b)->pitch, lists + count, data,
                                 AsMatrix(product.a)->pitch, &kZero, lists + 2 * count, data,
                                 AsMatrix(product.out)->pitch, count, compute, CUBLAS_GEMM_DEFAULT),
          "multiplying");
  };
  return {.calls = {call}, .workspace_bytes = kBatchWorkspaceBytes};
}

// cuBLAS cannot see the addresses in a table, and counts on their being as aligned as the rows.
bool SuitsPointers(const View& view) {
  return view.offset % kAlignment == 0 &&
         std::ranges::all_of(BatchOf(view).strides, [](int64_t stride) { return stride % kAlignment == 0; });
}

bool IsStrided(const View& view) {
  const View batch = BatchOf(view);
  return batch.rank() == 0 || (batch.rank() == 1 && batch.strides[0] >= 0 && batch.sizes[0] <= INT32_MAX);
}

Launch WithDenseCopies(Workshop& workshop, Product product) {
  Launch launch;
  const View out = product.out;
  for (View* view : {&product.a, &product.b, &product.out}) {
    if (IsStrided(*view)) continue;
    const View dense = workshop.AddScratch(workshop.net.TypeOf(*view), view->sizes, launch.scratch_bytes);
    if (view != &product.out) launch.Then(workshop.MapKernel(CopyMap(workshop.net, *view, dense)));
    *view = dense;
  }
  launch.Then(WithBlasLt(workshop, product));
  return product.out == out ? launch
                            : launch.Then(workshop.MapKernel(CopyMap(workshop.net, product.out, out)));
}

// The tensor cores' TF32 instructions want both factors dense along the sum, and other kernels differ too.
Launch WithWeightsTransposed(Workshop& workshop, const Product& product) {
  Dims order(product.b.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order.end()[-2]);
  const View source = product.b.Permuted(order);
  Launch launch;
  const auto copy = [&](const View& to) { return workshop.MapKernel(CopyMap(workshop.net, source, to)); };
  const View weights = workshop.Derive(source, source.sizes, launch, copy).Permuted(order);
  return WithBlasLt(workshop, {product.a, weights, product.out, product.epilogue});
}

}  // namespace

Launch Finishing(Workshop& workshop, const View& out, const Epilogue& epilogue) {
  if (epilogue.empty()) return {};
  MapBuilder map(workshop.net, out.sizes);
  int value = map.Load(out);
  for (const std::optional<View>& addend : {epilogue.bias, epilogue.residual}) {
    if (addend) value = map.Apply(Op::kAdd, {value, map.Load(*addend)});
  }
  if (epilogue.activation != Activation::kNone)
    value = map.Apply(epilogue.activation == Activation::kRelu ? Op::kRelu : Op::kRelu6, {value});
  map.Store(out, value);
  return workshop.MapKernel(map.Finish());
}

Launch LaunchFor(Workshop& workshop, const Product& product) {
  const std::array views{product.a, product.b, product.out};
  if (!std::ranges::all_of(views, IsStrided))
    return std::ranges::all_of(views, SuitsPointers) ? WithPointers(workshop, product)
                                                     : WithDenseCopies(workshop, product);
  const bool is_large = WorkOf(product) >= kLeastWorkToTune;
  std::vector<Candidate> candidates;
  const auto add = [&](const Product& part, const Epilogue& rest) {
    for (const auto multiply : {WithBlasLt, WithWeightsTransposed}) {
      candidates.emplace_back([&workshop, multiply, part, rest] {
        return multiply(workshop, part).Then(Finishing(workshop, part.out, rest));
      });
      if (!is_large || !workshop.IsFixed(product.b) || !product.b.IsDense()) break;
    }
  };
  if (product.epilogue.activation != Activation::kRelu6) add(product, {});
  if (!product.epilogue.empty()) add({product.a, product.b, product.out}, product.epilogue);
  return workshop.Fastest(Text(workshop.IsFixed(product.b), Describe(workshop.net, product)), candidates);
}

}  // namespace runnel::cuda
