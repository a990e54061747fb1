#include "khr_matrices.hpp"

#include <cstring>
#include <map>
#include <set>
#include <string_view>
#include <utility>

namespace tandem::vulkan {
namespace {

// The numbers of SPIR-V's specification.
constexpr std::size_t kHeaderWords = 5;
constexpr std::size_t kIdBound = 3;
constexpr std::uint32_t kMatricesNv = 5357, kMatricesKhr = 6022;
constexpr std::uint32_t kLeftUse = 0, kRightUse = 1, kSumUse = 2;
constexpr std::uint32_t kAllSigned = 15;

enum Opcode : std::uint16_t {
  kOpExtension = 10,
  kOpCapability = 17,
  kOpTypeInt = 21,
  kOpTypeFloat = 22,
  kOpConstantTrue = 41,
  kOpConstant = 43,
  kOpMatrixKhr = 4456,
  kOpLoadKhr = 4457,
  kOpStoreKhr = 4458,
  kOpMulAddKhr = 4459,
  kOpMatrixNv = 5358,
  kOpLoadNv = 5359,
  kOpStoreNv = 5360,
  kOpMulAddNv = 5361
};

class MatrixRewriter {
 public:
  explicit MatrixRewriter(std::span<const std::uint32_t> header)
      : code(header.begin(), header.end()), zero_(header[kIdBound]) {}

  void rewrite(std::uint32_t opcode, std::vector<std::uint32_t> operands) {
    switch (opcode) {
      case kOpCapability:
        if (operands[0] == kMatricesNv) operands[0] = kMatricesKhr;
        break;
      case kOpExtension:
        // Both names take seven words.
        if (auto* name = reinterpret_cast<char*>(operands.data());
            name == std::string_view("SPV_NV_cooperative_matrix")) {
          constexpr char kName[] = "SPV_KHR_cooperative_matrix";
          std::memcpy(name, kName, sizeof kName);
        }
        break;
      case kOpTypeInt: integer_types_.insert(operands[0]); [[fallthrough]];
      case kOpTypeFloat: widths_[operands[0]] = operands[1]; break;
      case kOpConstantTrue: constants_[operands[1]] = {operands[0], 1}; break;
      case kOpConstant: constants_[operands[1]] = {operands[0], operands[2]}; break;
      case kOpMatrixNv: return add_type(std::move(operands));
      case kOpLoadNv: return add_access(kOpLoadKhr, std::move(operands), 3);
      case kOpStoreNv: return add_access(kOpStoreKhr, std::move(operands), 2);
      case kOpMulAddNv:
        if (integer_types_.contains(operands[0])) operands.push_back(kAllSigned);
        return add(kOpMulAddKhr, operands);
      default: break;
    }
    add(opcode, operands);
  }

  std::vector<std::uint32_t> code;

 private:
  struct Constant {
    std::uint32_t type = 0, value = 0;
  };

  void add(std::uint32_t opcode, const std::vector<std::uint32_t>& operands) {
    code.push_back(static_cast<std::uint32_t>(operands.size() + 1) << 16 | opcode);
    code.insert(code.end(), operands.begin(), operands.end());
  }

  /// The operands are its id, its elements' type, its scope, its rows and its columns.
  void add_type(std::vector<std::uint32_t> operands) {
    if (code[kIdBound] == zero_) {
      for (const std::uint32_t value : {kLeftUse, kRightUse, kSumUse})
        add(kOpConstant, {constants_[operands[2]].type, code[kIdBound]++, value});
    }
    if (integer_types_.contains(operands[1])) integer_types_.insert(operands[0]);
    const std::uint32_t factor_use = constants_[operands[4]].value == 8 ? kRightUse : kLeftUse;
    operands.push_back(zero_ + (widths_[operands[1]] == 32 ? kSumUse : factor_use));
    add(kOpMatrixKhr, operands);
  }

  /// NV has a stride and then whether the columns are contiguous; KHR has them the other way round.
  void add_access(Opcode opcode, std::vector<std::uint32_t> operands, std::size_t stride) {
    const std::uint32_t layout = zero_ + constants_[operands[stride + 1]].value;
    operands[stride + 1] = std::exchange(operands[stride], layout);
    add(opcode, operands);
  }

  std::uint32_t zero_;  ///< The id of the added constant 0, which 1 and 2 follow.
  std::set<std::uint32_t> integer_types_;
  std::map<std::uint32_t, std::uint32_t> widths_;
  std::map<std::uint32_t, Constant> constants_;
};

}  // namespace

std::vector<std::uint32_t> with_khr_matrices(std::span<const std::uint32_t> code) {
  MatrixRewriter rewriter(code.first(kHeaderWords));
  for (auto at = code.begin() + kHeaderWords; at != code.end(); at += *at >> 16)
    rewriter.rewrite(*at & 0xffff, {at + 1, at + (*at >> 16)});
  return std::move(rewriter.code);
}

}  // namespace tandem::vulkan
