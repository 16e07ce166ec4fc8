#include "frontends/c/eager/context.h"
#include "frontends/c/eager/handle.h"
#include "frontends/c/values/attributes.h"
#include "frontends/c/values/tensor.h"

using namespace runnel;
using namespace runnel::c_api;

struct TFE_Op : Draft {
  TFE_Context* context = nullptr;
  std::shared_ptr<const Signature> signature;
  const char* device = "";
  std::vector<HandleOwner> inputs;
  // The argument that the next input is for. It is past the last once a list was given tensor by tensor, and
  // then the caller sets the attributes.
  size_t next_argument = 0;
};

namespace {

TFE_Op BlankOp(TFE_Context* context, const char* name) {
  TFE_Op op;
  op.keeps_first_values = true;
  op.context = context;
  op.signature = Need(context, "the context").runtime.SignatureOf(Text(name, "the op's name"));
  return op;
}

void AddArgument(TFE_Op* op, std::span<TFE_TensorHandle*> handles, bool is_list) {
  const std::vector<ArgSpec>& args = Need(op, "the op").signature->inputs;
  std::vector<DType> dtypes;
  for (const TFE_TensorHandle* handle : handles) dtypes.push_back(Need(handle, "an input").value.dtype());
  if (op->next_argument < args.size()) {
    const ArgSpec& arg = args[op->next_argument];
    Require(IsList(arg) || !is_list, "argument '", arg.name, "' of op ", op->signature->name,
            " is one tensor; use TFE_OpAddInput");
    if (IsList(arg) == is_list) InferAttrs(arg, dtypes, op->attrs);
    op->next_argument = IsList(arg) == is_list ? op->next_argument + 1 : args.size();
  }
  for (TFE_TensorHandle* handle : handles) op->inputs.push_back(Share(handle));
}

TF_AttrType DeclaredAttrType(const Signature& signature, const char* name, unsigned char* is_list) {
  const AttrSpec* spec = FindAttrSpec(signature, Text(name, "the attribute's name"));
  Require(spec != nullptr, "op ", signature.name, " has no attribute '", name, "'");
  Need(is_list, "the place for is_list") = spec->kind.starts_with("list");
  return AttrTypeOfKind(spec->kind);
}

int EagerListLength(const TFE_Op* op, std::vector<ArgSpec> Signature::*side, const char* argument,
                    TF_Status* status) {
  return Report(
      status,
      [&] {
        Attrs attrs = Need(op, "the op").attrs;
        FillDefaults(*op->signature, attrs);
        return LengthOfArgument(*op->signature.*side, argument, attrs);
      },
      -1);
}

FunctionAttr AsFunction(const TFE_Op* op) {
  return {Need(op, "the function").signature->name, std::make_shared<Attrs>(op->attrs)};
}

}  // namespace

TFE_Op* TFE_NewOp(TFE_Context* context, const char* op_or_function, TF_Status* status) {
  return Report(status, [&] { return new TFE_Op(BlankOp(context, op_or_function)); });
}

void TFE_DeleteOp(TFE_Op* op) { delete op; }

void TFE_OpReset(TFE_Op* op, const char* op_or_function, const char* device, TF_Status* status) {
  Report(status, [&] {
    TFE_Op fresh = BlankOp(Need(op, "the op").context, op_or_function);
    if (!TextOrEmpty(device).empty()) fresh.device = EagerDevice(device);
    *op = std::move(fresh);
  });
}

const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status) {
  return Report(status, [&] { return Need(op, "the op").signature->name.c_str(); });
}

TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status) {
  return Report(status, [&] { return Need(op, "the op").context; });
}

void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status) {
  Report(status, [&] { Need(op, "the op").device = TextOrEmpty(device).empty() ? "" : EagerDevice(device); });
}

const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status) {
  return Report(status, [&] { return Need(op, "the op").device; });
}

void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  Report(status, [&] { AddArgument(op, {&input, 1}, false); });
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status) {
  Report(status, [&] { AddArgument(op, Array(inputs, count, "inputs"), true); });
}

int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status) {
  return Report(status, [&] { return static_cast<int>(Need(op, "the op").inputs.size()); });
}

TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op* op, int index, TF_Status* status) {
  return Report(status, [&] {
    const auto& inputs = Need(op, "the op").inputs;
    if (index < 0 || index >= std::ssize(inputs))
      throw OutOfRange("the op has no input ", index, "; it has ", inputs.size());
    return inputs[index].get();
  });
}

int TFE_OpGetInputLength(TFE_Op* op, const char* argument, TF_Status* status) {
  return EagerListLength(op, &Signature::inputs, argument, status);
}

int TFE_OpGetOutputLength(TFE_Op* op, const char* argument, TF_Status* status) {
  return EagerListLength(op, &Signature::outputs, argument, status);
}

TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* is_list, TF_Status* status) {
  return Report(status, [&] { return DeclaredAttrType(*Need(op, "the op").signature, name, is_list); });
}

TF_AttrType TFE_OpNameGetAttrType(TFE_Context* context, const char* op_or_function, const char* name,
                                  unsigned char* is_list, TF_Status* status) {
  return Report(status,
                [&] { return DeclaredAttrType(*BlankOp(context, op_or_function).signature, name, is_list); });
}

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status) {
  Report(status, [&] {
    const std::span room = Array(results, Need(count, "the count of results"), "results");
    ThrowIfError(Need(op, "the op").mistake);
    std::vector<Tensor> inputs;
    for (const HandleOwner& input : std::exchange(op->inputs, {})) inputs.push_back(input->value);
    op->next_argument = 0;
    std::vector<HandleOwner> handles;
    for (const Tensor& value :
         op->context->runtime.Run(*op->signature, op->attrs, std::move(inputs), room.size()))
      handles.emplace_back(new TFE_TensorHandle{value.is_volatile() ? value.Clone() : value});
    for (HandleOwner& handle : handles) *results++ = handle.release();
    *count = static_cast<int>(handles.size());
  });
}

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length) {
  DeferAttr(op, name, [&] { return std::string(Bytes(value, length)); });
}

void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* lengths,
                             int count) {
  DeferAttr(op, name, [&] { return ListOf(values, lengths, count); });
}

void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) {
  DeferAttr(op, name, [&] { return value; });
}

void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count) {
  DeferAttr(op, name, [&] { return ListOf(values, count); });
}

void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) {
  DeferAttr(op, name, [&] { return value; });
}

void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count) {
  DeferAttr(op, name, [&] { return ListOf(values, count); });
}

void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) {
  DeferAttr(op, name, [&] { return value != 0; });
}

void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count) {
  DeferAttr(op, name, [&] { return ListOf(values, count); });
}

void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  DeferAttr(op, name, [&] { return ToDType(value); });
}

void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count) {
  DeferAttr(op, name, [&] { return ListOf(values, count); });
}

void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int num_dims, TF_Status* status) {
  ReportAttr(op, name, status, [&] { return ToPartialShape(dims, num_dims); });
}

void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* num_dims,
                            int count, TF_Status* status) {
  ReportAttr(op, name, status, [&] { return ListOf(dims, num_dims, count); });
}

void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status) {
  ReportAttr(op, name, status, [&] { return CopyOf(value); });
}

void TFE_OpSetAttrFunction(TFE_Op* op, const char* name, const TFE_Op* value) {
  DeferAttr(op, name, [&] { return AsFunction(value); });
}

void TFE_OpSetAttrFunctionList(TFE_Op* op, const char* name, const TFE_Op** values, int count) {
  DeferAttr(op, name, [&] {
    AttrList list;
    for (const TFE_Op* value : Array(values, count, "functions")) list.functions.push_back(AsFunction(value));
    return list;
  });
}

void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name, const char* value, size_t length) {
  DeferAttr(op, name, [&] { return FunctionAttr{std::string(Bytes(value, length))}; });
}

void TFE_OpSetAttrValueProto(const TFE_Op* op, const char* name, const void* proto, size_t length,
                             TF_Status* status) {
  ReportAttr(const_cast<TFE_Op*>(op), name, status, [&] { return ParseAttr(Bytes(proto, length)); });
}
