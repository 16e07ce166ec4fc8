// Writes a map as one kernel. Without a reduction, each thread takes one vector of points. With one, some
// lanes share each row, and loop over it once for each reduction and once to store. Each loop names anew all
// that it needs: where it is unrolled, the compiler keeps those values in registers.
#include <algorithm>
#include <bit>
#include <map>

#include "cuda/kernels/source.h"

namespace runnel::cuda {
namespace {

// About as many as keep a large GPU busy.
constexpr int64_t kEnoughThreads = 1 << 17;
constexpr int64_t kMostLanes = 512;
constexpr int64_t kMostUnrolledTrips = 8;

// How often a value changes within a thread.
enum class Level : uint8_t { kOnce, kEachVector, kEachPoint };

const char* FunctionOf(Op op) {
  static const std::map<Op, const char*> names{
      {Op::kNot, "!"},       {Op::kNeg, "Neg"},      {Op::kAbs, "Abs"},        {Op::kRelu, "Relu"},
      {Op::kRelu6, "Relu6"}, {Op::kFloor, "floorf"}, {Op::kCeil, "ceilf"},     {Op::kRound, "rintf"},
      {Op::kSqrt, "sqrtf"},  {Op::kRsqrt, "rsqrtf"}, {Op::kExp, "expf"},       {Op::kExpm1, "expm1f"},
      {Op::kLog, "logf"},    {Op::kLog1p, "log1pf"}, {Op::kTanh, "tanhf"},     {Op::kErf, "erff"},
      {Op::kErfc, "erfcf"},  {Op::kSin, "sinf"},     {Op::kCos, "cosf"},       {Op::kAdd, "Add"},
      {Op::kSub, "Sub"},     {Op::kMul, "Mul"},      {Op::kPow, "powf"},       {Op::kMin, "Min"},
      {Op::kMax, "Max"},     {Op::kRowSum, "Add"},   {Op::kRowProduct, "Mul"}, {Op::kRowMin, "Min"},
      {Op::kRowMax, "Max"}};
  return names.at(op);
}

const char* InfixOf(Op op) {
  static const std::map<Op, const char*> signs{{Op::kDiv, " / "},        {Op::kLess, " < "},
                                               {Op::kLessEqual, " <= "}, {Op::kEqual, " == "},
                                               {Op::kAnd, " && "},       {Op::kOr, " || "}};
  const auto found = signs.find(op);
  return found != signs.end() ? found->second : nullptr;
}

std::string Literal(Type type, double number) {
  if (type == Type::kFloat)
    return Text("__int_as_float(", std::bit_cast<int32_t>(static_cast<float>(number)), ")");
  return Text(static_cast<int64_t>(number), "LL");
}

std::string StartOf(const Instruction& reduction) {
  if (reduction.op == Op::kRowSum || reduction.op == Op::kRowProduct)
    return reduction.op == Op::kRowSum ? "0" : "1";
  constexpr const char* kLowest[] = {"-__int_as_float(0x7f800000)", "",  "-0x7fffffff - 1",
                                     "-0x7fffffffffffffff - 1",     "0", "false"};
  constexpr const char* kHighest[] = {"__int_as_float(0x7f800000)", "",    "0x7fffffff",
                                      "0x7fffffffffffffff",         "255", "true"};
  return (reduction.op == Op::kRowMax ? kLowest : kHighest)[static_cast<int>(reduction.type)];
}

// Leaves the fewest axes, but at least one, and keeps the rows apart.
void Coalesce(Map& map) {
  Dims sizes;
  int64_t inner = map.elements();
  for (int axis = 0, before = -1; axis < std::ssize(map.sizes); inner /= map.sizes[axis++]) {
    if (map.sizes[axis] == 1) continue;
    const auto runs_on = [&](const Instruction& instruction) {
      const Dims& strides = instruction.view.strides;
      return !HasView(instruction.op) || strides[before] == strides[axis] * map.sizes[axis];
    };
    if (before < 0 || inner == map.row_length || !std::ranges::all_of(map.code, runs_on)) sizes.push_back(1);
    sizes.back() *= map.sizes[axis];
    before = axis;
  }
  if (sizes.empty()) sizes.push_back(1);
  for (Instruction& instruction : map.code) {
    if (HasView(instruction.op)) instruction.view = *instruction.view.Reshaped(sizes);
  }
  map.sizes = sizes;
}

class Writer {
 public:
  Writer(const Map& map, const Net& net, std::vector<int>& buffers)
      : map_(map), net_(net), buffers_(buffers), has_rows_(map.row_length > 1) {
    for (int64_t inner = map.elements(); has_rows_ && inner > map.row_length;)
      inner /= map.sizes[first_row_axis_++];
    ChooseThreads();
    for (const Instruction& instruction : map.code) levels_.push_back(LevelOf(instruction));
  }

  KernelSource Write() {
    const int block = lanes_ > 32 ? static_cast<int>(lanes_) : KernelSource().block;
    const int64_t rows = map_.elements() / map_.row_length;
    WriteHead(block);
    Line("const Index thread = Index(blockIdx.x) * ", block, " + threadIdx.x;");
    if (has_rows_) {
      // Spare lanes repeat the last row, since a shuffle needs the whole warp.
      Line("const Index row = Min<Index>(thread / ", lanes_, ", ", rows - 1, ");");
      Line("const Index lane = thread % ", lanes_, ";");
      WriteCoordinates("row", 0, first_row_axis_);
    }
    std::vector<int> stores;
    for (int index = 0; index < std::ssize(map_.code); ++index) {
      if (has_rows_ && IsReduction(map_.code[index].op)) {
        WriteReduction(index);
      } else if (levels_[index] == Level::kOnce) {
        WriteInstruction(index);
      } else if (map_.code[index].op == Op::kStore) {
        stores.push_back(index);
      }
    }
    if (!stores.empty()) WriteLoop(stores, "");
    Line("}");
    return {text_, has_rows_ ? rows * lanes_ : map_.elements() / vector_, block};
  }

 private:
  template <class... Pieces>
  void Line(const Pieces&... pieces) {
    text_ += Text(pieces..., "\n");
  }

  void ChooseThreads() {
    bool reads_along = false;
    for (const Instruction& instruction : map_.code) {
      if (!HasView(instruction.op) || instruction.op == Op::kPosition || instruction.view.strides.back() != 1)
        continue;
      reads_along |= IsRead(instruction.op);
      vector_ = std::max<int64_t>(vector_, SizeOf(net_.TypeOf(instruction.view)) < 4 ? 8 : 4);
    }
    while (map_.sizes.back() % vector_ != 0) vector_ /= 2;
    const int64_t rows = map_.elements() / map_.row_length;
    // Down the columns of an array, neighbouring threads read neighbouring elements only with one lane.
    if (!has_rows_ || (!reads_along && rows * 16 >= map_.row_length)) return;
    const int64_t vectors = map_.row_length / vector_;
    const int64_t trips = std::clamp<int64_t>(rows * vectors / kEnoughThreads, 1, 4);
    lanes_ = std::min<int64_t>(kMostLanes, std::bit_ceil<uint64_t>((vectors + trips - 1) / trips));
  }

  Level LevelOf(const Instruction& instruction) const {
    if (has_rows_ && IsReduction(instruction.op)) return Level::kOnce;
    Level level = Level::kOnce;
    for (const int operand : instruction.operands) level = std::max(level, levels_[operand]);
    if (!HasView(instruction.op)) return level;
    const Dims& strides = instruction.view.strides;
    if (strides.back() != 0 && vector_ > 1) return Level::kEachPoint;
    const bool moves =
        !has_rows_ || std::any_of(strides.begin() + first_row_axis_, strides.end(), std::identity());
    return std::max(level, moves ? Level::kEachVector : Level::kOnce);
  }

  void WriteHead(int block) {
    int64_t reach = std::max(map_.elements(), map_.elements() / map_.row_length * lanes_);
    std::map<int, bool> is_written;
    for (const Instruction& instruction : map_.code) {
      if (!HasView(instruction.op)) continue;
      const View& view = instruction.view;
      int64_t end = view.offset + instruction.limit * std::abs(instruction.pitch);
      for (int axis = 0; axis < view.rank(); ++axis)
        end += (view.sizes[axis] - 1) * std::abs(view.strides[axis]);
      reach = std::max(reach, end);
      if (instruction.op == Op::kPosition) continue;
      if (!is_written.contains(view.buffer)) buffers_.push_back(view.buffer);
      is_written[view.buffer] |= instruction.op == Op::kStore;
    }
    Line("using Index = ", IndexType(reach), ";");
    Line("#define EACH_POINT _Pragma(\"unroll\") for (int j = 0; j < ", vector_, "; ++j)");
    Line("extern \"C\" __global__ void __launch_bounds__(", block, ") run(");
    for (const int buffer : buffers_)
      Line(is_written[buffer] ? "" : "const ", NameOf(net_.buffers[buffer].type), "* __restrict__ ",
           BufferName(buffer), ",");
    Line("int* bad_index) {");
  }

  // Buffers are numbered by their first use, so that like layers share one kernel.
  std::string BufferName(int buffer) const {
    return Text("b", std::ranges::find(buffers_, buffer) - buffers_.begin());
  }

  void WriteCoordinates(const char* position, int first, int last) {
    int64_t inner = 1;
    for (int axis = last - 1; axis >= first; inner *= map_.sizes[axis--])
      Line("const Index c", axis, " = ", position, " / ", inner,
           axis > first ? Text(" % ", map_.sizes[axis]) : "", ";");
  }

  // Computes `goals`, and all that they need, at each of the thread's points.
  void WriteLoop(const std::vector<int>& goals, const std::string& then) {
    if (has_rows_) {
      const int64_t trips = (map_.row_length / vector_ + lanes_ - 1) / lanes_;
      Line("#pragma unroll ", std::min(trips, kMostUnrolledTrips));
      Line("for (Index trip = 0; trip < ", trips, "; ++trip) {");
      Line("const Index at = (trip * ", lanes_, " + lane) * ", vector_, ";");
      Line(trips * lanes_ * vector_ == map_.row_length ? "{" : Text("if (at < ", map_.row_length, ") {"));
    } else {
      Line("{ const Index at = thread * ", vector_, ";\nif (at < ", map_.elements(), ") {");
    }
    WriteCoordinates("at", first_row_axis_, static_cast<int>(map_.sizes.size()));
    std::vector<bool> is_needed(map_.code.size());
    for (const int goal : goals) is_needed[goal] = true;
    for (size_t index = map_.code.size(); index-- > 0;) {
      if (levels_[index] == Level::kOnce) is_needed[index] = false;
      if (!is_needed[index]) continue;
      for (const int operand : map_.code[index].operands) is_needed[operand] = true;
    }
    for (int index = 0; index < std::ssize(map_.code); ++index) {
      if (is_needed[index]) WriteInstruction(index);
    }
    Line(then, "}}");
  }

  void WriteReduction(int index) {
    const Instruction& reduction = map_.code[index];
    const char* type = NameOf(reduction.type);
    const char* combine = FunctionOf(reduction.op);
    const std::string total = Value(index);
    Line(type, " ", total, " = ", StartOf(reduction), ";");
    WriteLoop(reduction.operands, Text("EACH_POINT ", total, " = ", combine, "(", total, ", ",
                                       Value(reduction.operands[0]), ");"));
    Line(total, " = AcrossLanes<", lanes_, ">(", total, ", [](", type, " a, ", type, " b) { return ", combine,
         "(a, b); });");
  }

  std::string Value(int index, const char* point = "j") const {
    return levels_[index] == Level::kEachPoint ? Text("v", index, "[", point, "]") : Text("v", index);
  }

  // Of the vector's first point, or else of point j.
  std::string Offset(const Instruction& instruction, bool of_point) const {
    const View& view = instruction.view;
    std::string text = Text(view.offset);
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.strides[axis] != 0) text += Text(" + c", axis, " * ", view.strides[axis]);
    }
    if (of_point) text += Text(" + j * ", view.strides.back());
    if (instruction.op != Op::kGather) return text;
    return Text(text, " + Checked<Index>(", Value(instruction.operands[0]), ", ", instruction.limit,
                ", bad_index) * ", instruction.pitch);
  }

  bool MovesWholeVectors(const Instruction& instruction) const {
    const View& view = instruction.view;
    const auto is_aligned = [&](int64_t elements) { return elements % vector_ == 0; };
    return vector_ > 1 && view.strides.back() == 1 && is_aligned(view.offset) &&
           is_aligned(instruction.pitch) &&
           std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned) &&
           (instruction.op != Op::kGather || levels_[instruction.operands[0]] != Level::kEachPoint);
  }

  std::string Expression(const Instruction& instruction, bool of_point) const {
    const auto operand = [&](int position) { return Value(instruction.operands[position]); };
    const Op op = instruction.op;
    if (op == Op::kNumber) return Literal(instruction.type, instruction.number);
    if (op == Op::kPosition) return Offset(instruction, of_point);
    if (IsRead(op) || op == Op::kCast) {
      return Text("Convert<", NameOf(instruction.type), ">(",
                  IsRead(op)
                      ? Text(BufferName(instruction.view.buffer), "[", Offset(instruction, of_point), "]")
                      : operand(0),
                  ")");
    }
    if (op == Op::kRoundToHalf) return Text("Convert<float>(Convert<Half>(", operand(0), "))");
    if (op == Op::kSelect) return Text(operand(0), " ? ", operand(1), " : ", operand(2));
    if (IsReduction(op)) return operand(0);
    if (const char* sign = InfixOf(op)) return Text(operand(0), sign, operand(1));
    return Text(FunctionOf(op), "(", operand(0), instruction.operands.size() > 1 ? ", " + operand(1) : "",
                ")");
  }

  void WriteStore(int index) {
    const Instruction& store = map_.code[index];
    const View& view = store.view;
    const bool is_once = levels_[index] == Level::kOnce;
    std::string condition = is_once ? "lane == 0" : "true";
    for (int axis = 0; axis < (is_once ? first_row_axis_ : view.rank()); ++axis) {
      if (view.strides[axis] == 0) condition += Text(" && c", axis, " == 0");
    }
    const std::string buffer = BufferName(view.buffer);
    const bool is_each = vector_ > 1 && view.strides.back() != 0;
    const std::string value = Value(store.operands[0], is_each ? "j" : "0");
    if (MovesWholeVectors(store)) {
      Line("if (", condition, ") { ", NameOf(store.type), " pack[", vector_,
           "]; EACH_POINT pack[j] = ", value, "; StorePack(pack, ", buffer, " + (", Offset(store, false),
           ")); }");
    } else {
      Line("if (", condition, ") { ", is_each ? "EACH_POINT " : "", buffer, "[", Offset(store, is_each),
           "] = Convert<", NameOf(net_.TypeOf(view)), ">(", value, "); }");
    }
  }

  void WriteInstruction(int index) {
    const Instruction& instruction = map_.code[index];
    if (instruction.op == Op::kStore) return WriteStore(index);
    const char* type = NameOf(instruction.type);
    if (levels_[index] != Level::kEachPoint)
      return Line("const ", type, " ", Value(index), " = ", Expression(instruction, false), ";");
    Line(type, " v", index, "[", vector_, "];");
    if (IsRead(instruction.op) && MovesWholeVectors(instruction))
      return Line("LoadPack(v", index, ", ", BufferName(instruction.view.buffer), " + (",
                  Offset(instruction, false), "));");
    Line("EACH_POINT ", Value(index), " = ", Expression(instruction, true), ";");
  }

  const Map& map_;
  const Net& net_;
  std::vector<int>& buffers_;
  const bool has_rows_;
  // Without rows, the loop has all the axes.
  int first_row_axis_ = 0;
  int64_t vector_ = 1;
  int64_t lanes_ = 1;
  std::vector<Level> levels_;
  std::string text_;
};

}  // namespace

KernelSource MapSource(Map map, const Net& net, std::vector<int>& buffers) {
  Coalesce(map);
  return Writer(map, net, buffers).Write();
}

}  // namespace runnel::cuda
