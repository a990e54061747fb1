// Edge cases of convolution and pooling. Channel counts lie on, below and above vector widths.
#include "check_plugin/cases/case.hpp"

namespace tandem::check {
namespace {

Case& add_conv(Cases& cases, const char* name, const Shape& input, const Filters& filters,
               const WindowAttributes& window, const Fill& fill = {}) {
  Case& c = cases.emplace_back("Conv", name, Accuracy::kSummed);
  c.methods = {"gemm", "direct"};
  const bool suits_winograd = window.kernel == Ints{3, 3} && window.strides == Ints{1, 1} &&
                              window.dilations == Ints{1, 1} && filters.groups == 1;
  if (suits_winograd) c.methods.emplace_back("winograd");
  return c.output(c.conv(c.input(input, fill), filters, window));
}

void add_plain_convolutions(Cases& cases) {
  add_conv(cases, "3x3", {2, 19, 9, 11}, {21}, square(3, 1, 1)).thorough = true;
  add_conv(cases, "3x3-whole-vectors", {1, 32, 12, 12}, {64}, square(3, 1, 1));
  add_conv(cases, "3x3-unpadded-no-bias", {1, 8, 7, 16}, {.count = 17, .bias = false}, square(3));
  add_conv(cases, "3x3-one-channel", {1, 1, 5, 6}, {1}, square(3, 1, 1));
  add_conv(cases, "3x3-on-one-pixel", {3, 5, 1, 1}, {7}, square(3, 1, 1));
  add_conv(cases, "3x3-pixel-values", {1, 16, 7, 5}, {16}, square(3, 1, 1), {0, 255});
  add_conv(cases, "3x3-uneven-pads", {1, 6, 6, 7}, {9}, {{3, 3}, {1, 1}, {2, 0, 1, 3}});
  add_conv(cases, "3x3-stride-2", {1, 17, 10, 13}, {33}, square(3, 2, 1));
  add_conv(cases, "3x3-stride-2-end-pads", {1, 3, 16, 16}, {32}, {{3, 3}, {2, 2}, {0, 0, 1, 1}});
  add_conv(cases, "3x3-dilated", {1, 5, 11, 12}, {6}, {{3, 3}, {1, 1}, {2, 3, 2, 3}, {2, 3}});
  add_conv(cases, "1x1", {2, 23, 5, 7}, {37}, square(1)).thorough = true;
  add_conv(cases, "1x1-deep", {1, 1100, 2, 3}, {10}, square(1));
  add_conv(cases, "1x1-wide-on-one-pixel", {1, 40, 1, 1}, {259}, square(1));
  add_conv(cases, "1x1-stride-2", {2, 16, 7, 8}, {24}, square(1, 2));
  add_conv(cases, "1x1-padded", {1, 4, 3, 3}, {5}, square(1, 1, 2));
  add_conv(cases, "2x4-uneven-strides", {1, 7, 9, 14}, {3}, {{2, 4}, {3, 2}, {0, 1, 1, 2}});
  add_conv(cases, "1x7", {1, 9, 4, 10}, {12}, {{1, 7}, {1, 1}, {0, 3, 0, 3}});
  add_conv(cases, "7x1", {1, 9, 10, 4}, {12}, {{7, 1}, {1, 1}, {3, 0, 3, 0}});
  add_conv(cases, "1x3-long-row", {1, 2, 1, 301}, {4}, {{1, 3}, {1, 1}, {0, 1, 0, 1}});
  add_conv(cases, "5x5-larger-than-input", {1, 4, 3, 2}, {8}, square(5, 1, 2));
  add_conv(cases, "7x7-stride-2", {1, 3, 18, 17}, {16}, square(7, 2, 3));
  add_conv(cases, "11x11-stride-4", {1, 3, 25, 20}, {6}, square(11, 4));
  add_conv(cases, "whole-input", {2, 6, 4, 5}, {11}, {{4, 5}});
}

void add_grouped_convolutions(Cases& cases) {
  add_conv(cases, "groups", {2, 6, 5, 6}, {9, 3}, square(3, 1, 1)).thorough = true;
  add_conv(cases, "groups-whole-vectors", {1, 32, 5, 5}, {64, 2}, square(3, 2, 1));
  add_conv(cases, "groups-1x1", {1, 34, 4, 5}, {38, 2}, square(1));
  add_conv(cases, "groups-narrow", {2, 36, 5, 6}, {48, 12}, square(3, 2, 1));
  add_conv(cases, "groups-one-filter-each", {1, 12, 5, 5}, {4, 4}, square(3));
  add_conv(cases, "depthwise", {2, 19, 9, 11}, {19, 19}, square(3, 1, 1)).thorough = true;
  add_conv(cases, "depthwise-stride-2", {1, 32, 12, 14}, {32, 32}, {{3, 3}, {2, 2}, {0, 0, 1, 1}});
  add_conv(cases, "depthwise-5x5-no-bias", {1, 70, 4, 9}, {70, 70, false}, square(5, 1, 2));
  add_conv(cases, "depthwise-on-one-pixel", {1, 3, 1, 1}, {3, 3}, square(3, 2, 1));
  add_conv(cases, "depthwise-dilated", {1, 9, 9, 8}, {9, 9},
           {{3, 2}, {1, 2}, {2, 0, 1, 3}, {2, 3}});
  add_conv(cases, "depthwise-multiplier", {1, 7, 6, 5}, {21, 7}, square(3, 1, 1));
}

void add_pools(Cases& cases, const std::string& op) {
  const bool is_max = op == "MaxPool";
  // All negative, so that padding read as zero wins a maximum and shifts a mean.
  const auto add = [&](const std::string& name, const Shape& input, const WindowAttributes& window,
                       const Attributes& attributes = {}) -> Case& {
    Case& c = cases.emplace_back(op, name, is_max ? Accuracy::kExact : Accuracy::kSummed);
    return c.output(c.pool(op, c.input(input, {-4, -1}), window, attributes));
  };
  const WindowAttributes uneven{{3, 2}, {1, 3}, {2, 0, 1, 1}};
  const WindowAttributes dilated{{2, 3}, {1, 1}, {1, 1, 0, 2}, {3, 2}};
  add("3x3", {2, 19, 7, 9}, square(3, 1, 1)).thorough = true;
  add("2x2-stride-2", {1, 32, 8, 11}, square(2, 2));
  add("uneven-pads", {1, 5, 6, 8}, uneven);
  add("dilated", {1, 6, 8, 9}, dilated);
  add("ceil", {1, 9, 8, 10}, square(3, 2), {{"ceil_mode", 1}});
  add("ceil-drops-a-window", {1, 3, 5, 5}, square(2, 2, 1), {{"ceil_mode", 1}});
  add("stride-beyond-window", {1, 1, 9, 7}, square(1, 3));
  add("global", {2, 67, 7, 5}, {{7, 5}});
  add("global-large", {1, 3, 56, 56}, square(56));
  if (is_max) return;
  add("counted-pads", {1, 5, 6, 8}, uneven, {{"count_include_pad", 1}});
  add("counted-pads-dilated", {1, 6, 8, 9}, dilated, {{"count_include_pad", 1}});
  add("counted-pads-ceil", {1, 4, 6, 8}, square(3, 2, 1),
      {{"count_include_pad", 1}, {"ceil_mode", 1}});
}

}  // namespace

void add_window_cases(Cases& cases) {
  add_plain_convolutions(cases);
  add_grouped_convolutions(cases);
  add_pools(cases, "MaxPool");
  add_pools(cases, "AveragePool");
}

}  // namespace tandem::check
