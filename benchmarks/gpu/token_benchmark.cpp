// One side of benchmarks.gpu.tokens: a context of a model from benchmarks.random_llama.
//
//   token_benchmark MODEL DEVICE LOGITS LENGTH...
//
// It feeds a prompt of each length and a few tokens, and saves the last logits as
// LOGITS-LENGTH.npy. Then it answers each length on its standard input with the median time of the
// next tokens.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <numeric>
#include <string>
#include <tandem/npy.hpp>
#include <tandem/tandem.hpp>
#include <vector>

namespace {

using tandem::Context;
using tandem::Tensor;

constexpr std::int64_t kPromptPart = 128;
constexpr int kTimedTokens = 64;

/// Feeds the tokens that count up from `first`.
Tensor feed(Context& context, std::int64_t first, std::int64_t count) {
  Tensor tokens(tandem::DataType::kInt64, {1, count});
  const std::span numbers = tokens.values<std::int64_t>();
  std::iota(numbers.begin(), numbers.end(), first);
  Tensor mask(tandem::DataType::kInt64, {1, context.length() + count});
  std::ranges::fill(mask.values<std::int64_t>(), 1);
  return context.run({tokens, mask})[0];
}

/// The maximum is kept out of a chain of dependent comparisons, since it seldom changes.
std::int64_t likeliest(std::span<const float> logits) {
  constexpr std::size_t kPart = 64;
  auto best = logits.begin();
  for (std::size_t first = 0; first < logits.size(); first += kPart) {
    const std::span part = logits.subspan(first, std::min(kPart, logits.size() - first));
    int larger = 0;
    for (const float largest = *best; const float x : part) larger += x > largest ? 1 : 0;
    if (larger != 0) best = std::ranges::max_element(part);
  }
  return best - logits.begin();
}

double median_token_ms(Context& context, std::int64_t length) {
  context.truncate(length);
  std::vector<double> times;
  std::int64_t token = 1;
  for (int i = 0; i < kTimedTokens; ++i) {
    const auto start = std::chrono::steady_clock::now();
    token = likeliest(feed(context, token, 1).values<float>());
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;
    times.push_back(taken.count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void serve(const std::vector<std::string>& words) {
  if (words.size() < 4) throw tandem::Error("usage: token_benchmark MODEL DEVICE LOGITS LENGTH...");
  tandem::Config config;
  // The CPU takes the arithmetic on the attention mask.
  config.devices = {words[1]};
  if (words[1] != "cpu") config.devices.emplace_back("cpu");
  config.goal = tandem::Goal::kListed;
  const tandem::Model model = tandem::Runtime(config).load(std::filesystem::path(words[0]));
  std::map<std::int64_t, Context> contexts;
  for (const std::string& word : std::span(words).subspan(3)) {
    const std::int64_t length = std::stoll(word);
    Context& context = contexts.try_emplace(length, model).first->second;
    while (context.length() < length)
      feed(context, context.length(), std::min(kPromptPart, length - context.length()));
    for (std::int64_t token = 1; token < 4; ++token) feed(context, token, 1);
    tandem::save_npy(words[2] + '-' + word + ".npy", feed(context, 4, 1));
  }
  std::cout << "ready\n";
  for (std::int64_t length = 0; std::cin >> length;)
    std::cout << median_token_ms(contexts.at(length), length) << '\n';
}

}  // namespace

int main(int count, char** words) {
  try {
    serve({words + 1, words + count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
