// Edge cases of the operators that change an image's size, alone and as decoders use them.
#include "base/fail.hpp"
#include "check_plugin/cases/adder.hpp"

namespace tandem::check {
namespace {

Attributes resizing(const Ints& sizes, const std::string& mode, const std::string& transformation,
                    const std::string& rounding = "floor") {
  return {{"sizes", sizes},
          {"mode", mode},
          {"coordinate_transformation_mode", transformation},
          {"nearest_mode", rounding}};
}

void add_resizes(Cases& cases) {
  const Adder linear{cases, "Resize", Accuracy::kSummed};
  const Adder nearest{cases, "Resize", Accuracy::kExact};
  for (const std::string way : {"half_pixel", "align_corners", "asymmetric"}) {
    linear("linear-double-" + way, {in({2, 19, 3, 5})}, resizing({6, 10}, "linear", way)).thorough =
        way == "half_pixel";
    linear("linear-uneven-" + way, {in({1, 3, 9, 4})}, resizing({4, 21}, "linear", way));
    linear("linear-one-pixel-" + way, {in({1, 16, 1, 6})}, resizing({3, 1}, "linear", way));
    for (const char* rounding : {"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"}) {
      nearest(std::string("nearest-").append(way).append("-").append(rounding), {in({1, 5, 6, 3})},
              resizing({4, 6}, "nearest", way, rounding));
    }
  }
  nearest("nearest-double", {in({2, 32, 4, 9})}, resizing({8, 18}, "nearest", "asymmetric"));
}

void add_transposed_convolutions(Cases& cases) {
  const Adder add{cases, "ConvTranspose", Accuracy::kSummed};
  const Ints two{2, 2};
  const Ints border{1, 1, 1, 1};
  add("2x2-stride-2", {in({2, 19, 3, 5}), fixed({19, 21, 2, 2}), fixed({21})}, {{"strides", two}})
      .thorough = true;
  add("4x4-stride-2", {in({1, 32, 5, 4}), fixed({32, 16, 4, 4})},
      {{"strides", two}, {"pads", border}});
  add("3x3-output-padding", {in({1, 7, 4, 6}), fixed({7, 9, 3, 3}), fixed({9})},
      {{"strides", two}, {"pads", border}, {"output_padding", Ints{1, 1}}});
  add("3x3-stride-1", {in({1, 5, 4, 6}), fixed({5, 3, 3, 3})}, {{"pads", Ints{0, 2, 1, 0}}});
  add("gaps", {in({1, 4, 3, 3}), fixed({4, 5, 1, 2}), fixed({5})},
      {{"strides", Ints{2, 3}}, {"output_padding", Ints{1, 4}}});
  add("dilated", {in({1, 3, 4, 5}), fixed({3, 4, 3, 2})},
      {{"strides", Ints{2, 3}}, {"dilations", Ints{2, 2}}, {"pads", Ints{3, 0, 0, 1}}});
  add("groups", {in({2, 6, 3, 4}), fixed({6, 3, 3, 3}), fixed({9})},
      {{"strides", two}, {"group", 3}});
  add("depthwise", {in({1, 19, 3, 4}), fixed({19, 1, 4, 4})},
      {{"strides", two}, {"pads", border}, {"group", 19}});
  add("one-pixel", {in({1, 17, 1, 1}), fixed({17, 1, 4, 4})});
}

/// Corners at quarters of a pixel and bins by powers of two, so that every position is exact.
void add_roi_aligns(Cases& cases) {
  const Adder add{cases, "RoiAlign", Accuracy::kSummed};
  const CaseInput boxes = in({9, 4}, one_of({-30, -2.5F, 0, 1.5F, 3, 7.5F, 12, 19, 500}));
  const CaseInput images = typed({9}, DataType::kInt64, one_of({0, 1}));
  for (const std::string mode : {"avg", "max"}) {
    for (const std::string way : {"half_pixel", "output_half_pixel"}) {
      for (const std::int64_t ratio : {0, 2}) {
        add(fmt::format("{}-{}-ratio-{}", mode, way, ratio), {in({2, 19, 6, 9}), boxes, images},
            {{"mode", mode},
             {"coordinate_transformation_mode", way},
             {"output_height", 2},
             {"output_width", 4},
             {"sampling_ratio", ratio},
             {"spatial_scale", 0.5F}})
            .thorough = ratio == 2 && mode == "avg";
      }
    }
  }
  add("one-pixel", {in({2, 3, 1, 1}), boxes, images});
}

void add_blocks(Cases& cases) {
  Case* c = &cases.emplace_back(kGraphs, "decoder", Accuracy::kSummed);
  const ValueId coarse = c->input({1, 12, 3, 4});
  const ValueId risen =
      c->op("ConvTranspose", {coarse, c->constant({12, 5, 2, 2}), c->constant({5})},
            {{"strides", Ints{2, 2}}});
  const ValueId resized = c->op("Resize", {coarse}, resizing({6, 8}, "linear", "half_pixel"));
  const ValueId joined =
      c->op("Concat", {c->input({1, 3, 6, 8}), c->op("Relu", {risen}), resized}, {{"axis", 1}});
  c->output(c->conv(joined, {7}, square(3, 1, 1)));

  c = &cases.emplace_back(kGraphs, "split-and-shuffle", Accuracy::kSummed);
  ValueId x = c->input({2, 22, 3, 5});
  for (int block = 0; block < 2; ++block) {
    const auto half = [&](std::int64_t first) {
      return c->op("Slice", {x}, {{"starts", Ints{0, first, 0, 0}}, {"shape", Ints{2, 11, 3, 5}}});
    };
    x = c->op("Concat", {half(0), c->op("Relu", {c->conv(half(11), {11}, square(1))})},
              {{"axis", 1}});
    x = c->op("Reshape", {x}, {{"shape", Ints{2, 2, 11, 3, 5}}});
    x = c->op("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3, 4}}});
    x = c->op("Reshape", {x}, {{"shape", Ints{2, 22, 3, 5}}});
  }
  c->output(x);
}

}  // namespace

void add_resampling_cases(Cases& cases) {
  add_resizes(cases);
  add_transposed_convolutions(cases);
  add_roi_aligns(cases);
  add_blocks(cases);
}

}  // namespace tandem::check
