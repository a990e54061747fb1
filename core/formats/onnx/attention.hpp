// What the lowerings of ONNX's and ONNX Runtime's attention operators share.
#pragma once

#include <optional>

#include "formats/onnx/term.hpp"

namespace tandem::onnx {

/// The operands of the core operator, with the axes batch, heads, sequence and head size.
struct Attention {
  Term queries;
  Term keys;
  Term values;
  std::optional<Term> past_keys;
  std::optional<Term> past_values;
  std::optional<Term> mask;
  std::optional<float> scale;  ///< One over the root of the head size, if unset.
  float softcap = 0;
  bool is_causal = false;

  Dim past_length() const { return past_keys ? past_keys->dim(2) : 0; }
  Dim total_length() const { return past_length() + keys.dim(2); }
  float factor() const;
  /// Adds it to the mask.
  void add_bias(const Term& bias) { mask = mask ? *mask + bias : bias; }

  struct Results {
    Term output;
    Term present_keys;
    Term present_values;
  };
  Results lower(OnnxLayer& layer) const;
};

/// A mask: 0 where a key is visible, and else minus infinity.
Term bias_unless(OnnxLayer& layer, const Term& is_visible);

/// The rotary embedding of `x`, whose last axis of four is a head. Each angle turns two of the
/// head's first numbers, which are neighbours if it `alternates`.
Term rotated(OnnxLayer& layer, const Term& x, const Term& cosine, const Term& sine,
             bool alternates);

/// From and to the axes batch, sequence and hidden size.
Term split_heads(OnnxLayer& layer, const Term& tokens, std::int64_t heads);
Term merge_heads(const Term& heads);

/// With the scale and bias applied, where they are given. `op` is one of the two core operators.
Term normalised(const std::string& op, const Term& x, std::int64_t axis, float epsilon,
                const std::optional<Term>& scale, const std::optional<Term>& bias = {});

}  // namespace tandem::onnx
