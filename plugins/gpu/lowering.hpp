// Turns fused layers into steps: chooses each tensor's layout and place, and adds the copies that
// bring an operand into the form that its kernel reads.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "gpu/excitation.hpp"
#include "gpu/expression.hpp"
#include "gpu/layer.hpp"
#include "gpu/limits.hpp"
#include "gpu/packing.hpp"
#include "gpu/steps.hpp"

namespace tandem::gpu {

/// How a layer's weights are packed, where that must not follow the shape.
struct Packing {
  bool at_run_time = false;  ///< They come from a constant, but which part depends on the shape.
  std::int64_t piece = 0;    ///< If not 0, it overrules piece_of_depth.
  bool excites = false;      ///< Of a pooling: the layers after it are packed as an Excitation.
  bool reads_cache = false;  ///< Of attention: see reads_cache_in_place.
};

/// What is decided about a partition's layers once, for all shapes.
struct LayerPlan {
  explicit LayerPlan(const sdk::Graph& graph);
  /// Decides which layers join expressions. Call it again after changing `fused`.
  void find_maps();

  LayerGraph fused;
  bool half;
  PerValue<bool> halves;                   ///< Which values are stored as halves.
  PerValue<std::optional<float>> numbers;  ///< Of the constants that hold one float.
  PerValue<bool> mapped;          ///< Which values are the results of layers that join expressions.
  std::vector<Packing> packings;  ///< By each layer's first node.
};

/// How many terms of a matrix product's sums are added up at a time.
std::int64_t piece_of_depth(const Layer& layer);

class Lowering {
 public:
  static Steps lower(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits);

 private:
  /// Where a value lies inside the concatenation that it feeds.
  struct Share {
    sdk::Value whole;
    std::int64_t first_channel;
  };
  /// Rows of adjacent columns, in batches.
  struct Matrices {
    View view;
    std::int64_t pitch;
    std::int64_t batch_pitch;
  };
  /// The axes of each view are `batch_axes` of batch, then rows, then one of columns; those of the
  /// weights are the batch, one of columns, then the depth.
  struct Product {
    View source;
    View weights;
    View target;
    std::size_t batch_axes = 0;
    Window window{};
    std::optional<int> blank_taps;  ///< Before each row of the kernel, if pixels come in pairs.
    /// So many groups of the weights make one batch, with zeros between them.
    std::int64_t joined = 1;
  };

  Lowering(const sdk::Graph& graph, const LayerPlan& layers, const Limits& limits);

  void choose_layouts();
  void add_layer(const Layer& layer);
  /// Gives the steps that have no layer yet the one in hand.
  void name_steps();
  /// Those of the last step, with which a profile reports them.
  std::vector<std::uint32_t>& reported_nodes();
  /// Moves the nodes that lead to the value there.
  void report(const sdk::Value& value);
  /// Writes the value to memory first, if it is pending.
  const View& view(const sdk::Value& value);
  /// The constant that the view shows, if it is to be packed on the host.
  std::optional<sdk::Value> packable(const View& view) const;
  /// The value's place, as a layer's output.
  const View& place(const sdk::Value& value);
  View edge_view(int space, int edge, const sdk::Value& value);
  /// Dense, with the value's element type and storage.
  View dense_scratch(const sdk::Value& value, const Dims& dims);
  /// In the value's layout too.
  View scratch_like(const sdk::Value& value);
  /// For a result on the way to the value, which is not to be rounded.
  View wide_scratch_like(const sdk::Value& value);

  void lower_layer(const Layer& layer);
  void lower_batch_norm(const Layer& layer);
  void lower_lrn(const Layer& layer);

  /// Makes the value pending, unless the expression is just a view.
  void define(const sdk::Value& value, Expression expression);
  Expression expression_of(const sdk::Value& value);
  /// The same, with the value's own axes.
  Expression expression_in_shape(const sdk::Value& value);
  /// Writes a layer's pending result to memory, unless its readers can do without that.
  void settle(const sdk::Value& value);
  bool readers_meet(const sdk::Value& value) const;
  /// Makes a pending sum or activation the epilogue of the product that it reads, if it can.
  bool fold_into_product(const sdk::Value& value);
  /// The step that fills what the view shows, if that is one of unread_results_; or else the end.
  std::vector<Step>::iterator sole_writer(const View& view);
  View place_of_pending(const sdk::Value& value);
  bool is_quantised_next(const sdk::Value& value) const;
  void write_pending(const sdk::Value& value);
  void finish_pending(const sdk::Value& value);
  /// An input of an element-wise layer, broadcast to its result.
  Expression operand_of(const sdk::Value& value, const Dims& dims);
  std::optional<Expression> try_where(const Layer& layer);
  std::optional<Expression> try_elementwise(const Layer& layer);
  void lower_elementwise(const Layer& layer);
  void lower_reshape(const Layer& layer);
  /// The layer's result is what `change` makes of each view in its input.
  template <class Change>
  void define_as_view(const Layer& layer, const Change& change);
  void lower_transpose(const Layer& layer);
  void lower_slice(const Layer& layer);
  bool is_reordered(const sdk::Value& value) const;
  /// False if the concatenation is not one of postponed slices, or has to copy them after all.
  bool lower_reordering(const Layer& concat);
  void lower_concat(const Layer& layer);

  void lower_attention(const Layer& layer);
  /// False, and nothing is done, unless cached_keys.kernel takes the layer.
  bool lower_cached_attention(const Layer& layer);
  /// The keys or the values, after those of the past if the layer has any.
  View with_past(const Layer& layer, std::size_t input);
  /// With four axes, of which the last has an entry for each key.
  View attention_mask(const sdk::Value& mask, std::int64_t keys);
  /// Lays the result out so that a Transpose and a Reshape after it need no copy.
  View attention_target(const sdk::Value& value);
  /// The view if its rows are aligned quads, and else a padded copy. With `wide` they are floats,
  /// and else they have the storage type and lie in the arena.
  View as_quads(const View& view, bool wide);

  /// With the axes from `begin` on as one; a copy if no single stride steps through them.
  View flattened(View view, std::size_t begin);
  void lower_pad(const Layer& layer);
  void lower_gather(const Layer& layer);

  /// Whether a row is too long for one work-item or work-group, and is taken in pieces.
  bool is_long_row(std::int64_t length) const;
  /// Adds the steps that reduce an axis, along which the target has one entry.
  void reduce(int operation, const Expression& source, std::size_t axis, const View& target);
  /// The same, into a new storage of floats.
  View reduced(int operation, const Expression& source, std::size_t axis);
  /// An element-wise result, in a new storage of floats. `b` is broadcast.
  View combined(int operation, const View& a, const View& b);
  void lower_reduction(const Layer& layer);
  void lower_softmax(const Layer& layer);
  void lower_normalisation(const Layer& layer);
  /// Without the layer's scale and bias.
  Expression normalise_long_rows(const Layer& layer, View rows);
  void lower_pool(const Layer& layer);
  /// Applies only the window's height (axis 2) or width (axis 3).
  void pool_along(const Layer& layer, std::size_t axis, const View& source, const View& target);

  /// If the pooling starts a squeeze-and-excite block, leaves that to the block's last layer.
  bool postpone_excitation(const Layer& pool);
  void lower_excitation(const Excitation& block);

  void lower_resize(const Layer& layer);
  void lower_conv_transpose(const Layer& layer);
  /// Adds the step that makes the layer's output from the image that is the first source.
  void resample(const Layer& layer, std::vector<View> sources, std::int64_t tap_stride);

  void lower_byte_product(const Layer& layer);
  void lower_byte_pool(const Layer& layer);
  void lower_byte_map(const Layer& layer);
  /// Channels last, and padded so that a convolution can read it in place.
  View byte_image(const Dims& dims, int type);
  /// Copies the view unless it is a matrix in the arena whose rows start at multiples of
  /// `alignment`. The columns are rounded up to that, and the extra ones may hold anything.
  Matrices as_byte_rows(const View& view, std::size_t batch_axes, int alignment);
  Product byte_product(const Layer& layer, const View& target, bool is_tiled);
  /// All of an 8-bit step but its source, its weights and its tables.
  Step byte_step(Kind kind, const Layer& layer, const Product& product);
  Step tiled_byte_step(const Layer& layer, Product product,
                       const std::optional<Dequantisation>& floats = {});
  /// The source of a grouped product in place, if its groups start inside chunks.
  std::optional<Matrices> find_drifting_groups(const View& source) const;
  /// False unless the layers after the product turn its sums into floats, as its kernel can.
  bool lower_dequantised_product(const Layer& layer);
  /// Leaves a Quantize to the step that computes its input, if that can do it.
  bool fold_quantisation(const Layer& layer);
  /// Adds a step of Kind::kBytes.
  void add_untiled_byte_step(const Layer& layer, const Product& product, Storage scales);
  /// A dense copy, unless the view already has one stride for its batch and one for its rows.
  Matrices as_byte_matrix(const View& view, std::size_t batch_axes);

  /// Whether a product with weights by blocks can compute this pending value as it reads it.
  bool is_block_prologue(const sdk::Value& value) const;
  void lower_block_product(const Layer& layer);
  void lower_block_gather(const Layer& layer);
  /// With its weights and its target.
  Step block_step(const Layer& layer);

  void lower_conv(const Layer& layer);
  void lower_matrix_product(const Layer& layer);
  /// Lays a matrix product's result out so that a Transpose and a Reshape after it need no copy.
  void place_for_reshape(const sdk::Value& value, std::size_t batch_axes);
  /// Without its target, which has `dims`. `b` has its columns before its depth.
  static Product matrix_product(const View& a, const View& b, std::span<const std::int64_t> dims);
  Step depthwise_step(const Layer& layer, const View& target);
  bool uses_matrix_units(const Layer& layer) const;
  Product convolution(const Layer& layer, const View& target);
  Product grouped_product(const Layer& layer, const View& target, std::int64_t groups,
                          bool may_join);
  /// Makes two pixels of a picture one chunk, if that suits the convolution.
  void pair_pixels(Product& product, int chunk, int zero_point = 0);
  /// The dimensions of the weights, for a source whose pixels have so many channels.
  static Dims padded_weights(const Product& product, int channels);
  Step product_step(const Layer& layer, const Product& product);
  /// Multiplies each `piece` of the depth apart, and adds up the results.
  void multiply_in_pieces(const Layer& layer, const Product& whole, std::int64_t piece);
  Step window_step(Kind kind, const Layer& layer, const Window& window, const View& source,
                   const View& target);
  void bind_bias(Step& step, const std::optional<sdk::Value>& bias);
  /// The view, if it is such a matrix as `as_matrix` gives.
  std::optional<Matrices> find_matrix(const View& view, std::size_t batch_axes, int alignment,
                                      bool wide = false) const;
  /// Copies the view unless it already is such a matrix in the arena, with everything a multiple of
  /// `alignment`. The copy's extra columns are zero. Only with `wide` do floats stay floats.
  Matrices as_matrix(const View& view, std::size_t batch_axes, int alignment, bool wide = false);
  /// A storage of `padded` elements in the order of `view`'s axes that `order` gives. A constant
  /// may start `offset` elements in, and have its groups joined as in Product.
  View as_weights(View view, const Dims& padded, const Dims& order, int offset = 0,
                  std::int64_t joined = 1);

  const sdk::Graph& graph_;
  const Limits& limits_;
  const LayerGraph& fused_;
  PerValue<bool> channels_last_;
  const PerValue<bool>& halves_;
  const PerValue<std::optional<float>>& numbers_;
  const PerValue<bool>& mapped_;
  std::uint32_t layer_ = 0;  ///< The first node of the layer in hand.
  Packing packing_;          ///< Of that layer.
  PerValue<std::optional<Share>> shares_;
  PerValue<std::optional<View>> views_;
  PerValue<std::optional<Expression>> pending_;  ///< The values that are not in memory.
  /// The slices that is_reordered has found, and for the values inside an Excitation its pooling.
  PerValue<const Layer*> postponed_;
  PerValue<std::vector<std::uint32_t>> unreported_;  ///< The nodes that lead to those.
  std::vector<std::uint32_t> stepless_nodes_;        ///< Those before the first step.
  std::size_t named_steps_ = 0;
  /// The storages that one step fills, and that only one value shows.
  std::vector<std::int64_t> unread_results_;
  std::vector<std::pair<View, View>> matrix_copies_;
  PerValue<bool> absorbed_{graph_};  ///< By the 8-bit product before it.
  int zero_bias_ = -1;               ///< Its storage, once a product has needed it.
  Steps steps_;
};

}  // namespace tandem::gpu
