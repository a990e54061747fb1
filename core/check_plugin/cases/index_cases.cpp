// Edge cases of the operators that pick, compare and convert elements.
#include "check_plugin/cases/adder.hpp"

namespace tandem::check {
namespace {

using enum DataType;

const Shape kIndexed{2, 19, 4, 5};

Fill small_integers() { return one_of({-7, -3, -1, 1, 2, 5, 40}); }

void add_slices(Cases& cases) {
  const Adder adder{cases, "Slice", Accuracy::kExact};
  const auto slice = [&](const char* name, const CaseInput& x, const Ints& starts,
                         const Ints& shape, const Ints& steps = {}) -> Case& {
    return adder(name, {x}, {{"starts", starts}, {"shape", shape}, {"steps", steps}});
  };
  slice("channels", in(kIndexed), {0, 3, 0, 0}, {2, 13, 4, 5}).thorough = true;
  slice("second-half", in({1, 64, 3, 3}), {0, 32, 0, 0}, {1, 32, 3, 3});
  slice("crop", in(kIndexed), {1, 0, 1, 2}, {1, 19, 2, 3});
  slice("every-other-pixel", in(kIndexed), {0, 0, 1, 0}, {2, 19, 2, 3}, {1, 1, 2, 2});
  slice("backwards", in(kIndexed), {0, 18, 0, 4}, {2, 7, 4, 5}, {1, -3, 1, -1});
  slice("one-token", in({2, 7, 33}), {0, 6, 0}, {2, 1, 33});
  slice("type-int64", typed({3, 9}, kInt64), {1, 2}, {2, 3}, {1, 2});

  const Adder expand{cases, "Expand", Accuracy::kExact};
  expand("channels", {in({19, 1, 1})}, {{"shape", kIndexed}});
  expand("pixels", {in({2, 1, 4, 5})}, {{"shape", kIndexed}}).thorough = true;
  expand("scalar", {in({})}, {{"shape", Ints{3, 21}}});
  for (const DataType type : {kBool, kInt64}) {
    expand("type-" + std::string(to_string(type)), {typed({2, 1, 1, 7}, type)},
           {{"shape", Ints{2, 1, 7, 7}}});
  }

  const Adder pad{cases, "Pad", Accuracy::kExact};
  pad("border", {in(kIndexed)}, {{"pads", Ints{0, 0, 1, 2, 0, 0, 3, 0}}}).thorough = true;
  pad("channels", {in(kIndexed)}, {{"pads", Ints{0, 2, 0, 0, 0, 11, 0, 0}}, {"value", -1.5F}});
  pad("every-axis", {in({2, 3, 17})}, {{"pads", Ints{1, 0, 2, 2, 1, 3}}, {"value", 2.F}});
}

void add_gathers(Cases& cases) {
  const Fill within_four = one_of({-4, -1, 0, 1, 2, 3});
  const Adder gather{cases, "Gather", Accuracy::kExact};
  for (const DataType type : {kInt32, kInt64}) {
    gather("embedding-" + std::string(to_string(type)),
           {fixed({50, 37}), typed({2, 9}, type, one_of({-50, -1, 0, 7, 23, 49}))})
        .thorough = true;
  }
  gather("one-index", {in({3, 4, 21}), {{}, within_four, true, kInt64}}, {{"axis", 1}});
  for (const int axis : {1, 2, 3}) {
    gather("image-axis-" + std::to_string(axis), {in(kIndexed), {{7}, within_four, true, kInt64}},
           {{"axis", axis}});
  }
  gather("taps", {in({2, 4, 5}), {{6, 3}, within_four, true, kInt64}}, {{"axis", 1}});
  gather("type-int64", {typed({4, 3}, kInt64), typed({5}, kInt64, within_four)});

  const Adder elements{cases, "GatherElements", Accuracy::kExact};
  elements("rows", {in({3, 21}), typed({3, 8}, kInt64, within_four)}, {{"axis", 1}});
  elements("smaller-indices", {in(kIndexed), typed({1, 17, 6, 3}, kInt32, within_four)},
           {{"axis", 2}});

  // Indices repeat, so the order of the updates shows.
  const Adder scatter{cases, "ScatterElements", Accuracy::kExact};
  for (const std::string reduction : {"none", "add", "mul", "max", "min"}) {
    scatter(reduction,
            {in(kIndexed, small_integers()), typed({1, 17, 3, 3}, kInt32, within_four),
             in({1, 17, 3, 3}, small_integers())},
            {{"axis", 2}, {"reduction", reduction}})
        .thorough = reduction == "none";
  }
  scatter("type-int64", {typed({4}, kInt64), typed({9}, kInt64, within_four), typed({9}, kInt64)});

  // So few values make ties.
  const Adder top{cases, "TopK", Accuracy::kExact};
  top("best-channel", {in(kIndexed, small_integers())}, {{"axis", 1}, {"k", 1}}).thorough = true;
  top("classes", {in({2, 1001})}, {{"axis", 1}, {"k", 5}});
  top("smallest", {in({9, 4}, small_integers())}, {{"axis", 0}, {"k", 9}, {"largest", 0}});
  top("type-int64", {typed({3, 11}, kInt64)}, {{"axis", 1}, {"k", 2}});
}

void add_logic(Cases& cases) {
  for (const char* op : {"Equal", "Less", "LessOrEqual"}) {
    const Adder compare{cases, op, Accuracy::kExact};
    compare("image", {in(kIndexed, small_integers()), fixed({19, 1, 1}, small_integers())});
    compare("type-int64",
            {typed({3, 21}, kInt64, small_integers()), {{}, one_of({1}), true, kInt64}});
  }
  for (const char* op : {"And", "Or"}) {
    Adder{cases, op, Accuracy::kExact}("stretched",
                                       {typed({5, 1}, kBool), typed({2, 1, 21}, kBool)});
  }
  const Adder where{cases, "Where", Accuracy::kExact};
  where("image", {typed(kIndexed, kBool), in(kIndexed), in({19, 1, 1})});
  where("mask", {typed({2, 1, 1, 21}, kBool), fixed({}), in({2, 3, 21, 21})});
  where("type-int64", {typed({21}, kBool), typed({21}, kInt64), typed({3, 1}, kInt64)});
}

void add_integers(Cases& cases) {
  for (const auto& [from, to] : {std::pair{kFloat32, kInt32}, {kUint64, kFloat64}}) {
    Adder{cases, "BitCast", Accuracy::kExact}(
        std::string(to_string(from)).append("-to-").append(to_string(to)),
        {typed({2, 3, 4, 5}, from)}, {{"to", static_cast<std::int64_t>(to)}});
  }
  const Adder cast{cases, "Cast", Accuracy::kExact};
  const auto add_cast = [&](DataType from, DataType to, const Fill& fill) {
    cast(std::string(to_string(from)).append("-to-").append(to_string(to)),
         {typed({2, 3, 4, 5}, from, fill)}, {{"to", static_cast<std::int64_t>(to)}});
  };
  for (const DataType type : {kInt32, kInt64}) {
    add_cast(type, kFloat32, small_integers());
    add_cast(kFloat32, type, {-9, 9});
  }
  add_cast(kUint8, kFloat32, {});
  add_cast(kBool, kFloat32, {});
  add_cast(kFloat32, kUint8, {-20, 300});
  add_cast(kFloat32, kBool, one_of({-2, 0, 0.25F}));
  add_cast(kInt64, kBool, one_of({-2, 0, 1, 256}));
  add_cast(kInt64, kInt32, small_integers());

  for (const char* op : {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"}) {
    Adder{cases, op, Accuracy::kExact}("type-int64", {typed({3, 21}, kInt64, small_integers()),
                                                      typed({21}, kInt64, small_integers())});
  }
  Adder{cases, "Mod", Accuracy::kPointwise}(
      "floats", {in({83}, {-9, 9}), in({83}, small_integers())}, {{"fmod", 1}});
}

}  // namespace

void add_index_cases(Cases& cases) {
  add_slices(cases);
  add_gathers(cases);
  add_logic(cases);
  add_integers(cases);
}

}  // namespace tandem::check
