#include "io/picture_stream.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <deque>

#include "io/messages.hpp"

namespace tandem::io {
namespace {

namespace fs = std::filesystem;

// Finished batches may wait behind one on a slow device. This bounds their memory.
constexpr std::size_t kMostUndelivered = 256;

struct Batch {
  std::vector<std::size_t> files;
  std::future<std::vector<Tensor>> outputs;

  bool is_ready() const {
    return outputs.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
};

void read_batches(const std::vector<TensorInfo>& inputs, std::span<const fs::path> files,
                  const Preprocessing& preprocessing,
                  const std::function<void(std::size_t file, const Error& error)>& unreadable,
                  const std::function<void(std::vector<std::size_t> files, Tensor batch)>& take) {
  if (inputs.size() != 1)
    fail("many pictures need a model with one input, and this has {}", inputs.size());
  const TensorInfo& wanted = inputs.front();
  const std::size_t batch_size = PictureLayout(wanted.shape).batch;
  for (std::size_t next = 0; next < files.size();) {
    Tensor input(wanted.type, wanted.shape);
    std::vector<std::size_t> members;
    for (; next < files.size() && members.size() < batch_size; ++next) {
      std::optional<Picture> picture;
      try {
        picture = load_picture(files[next]);
      } catch (const Error& error) {
        unreadable(next, error);
        continue;
      }
      write_picture(*picture, preprocessing, input, members.size());
      members.push_back(next);
    }
    if (!members.empty()) take(std::move(members), std::move(input));
  }
}

}  // namespace

void stream_pictures(const Model& model, std::span<const fs::path> files,
                     const Preprocessing& preprocessing, const PictureHandlers& handlers) {
  std::deque<Batch> submitted;
  const auto deliver_first = [&] {
    handlers.batch(submitted.front().files, submitted.front().outputs.get());
    submitted.pop_front();
  };
  const auto submit = [&](std::vector<std::size_t> members, Tensor input) {
    submitted.push_back({std::move(members), model.submit({std::move(input)})});
    while (!submitted.empty() &&
           (submitted.size() > kMostUndelivered || submitted.front().is_ready())) {
      deliver_first();
    }
  };
  read_batches(model.inputs(), files, preprocessing, handlers.unreadable, submit);
  while (!submitted.empty()) deliver_first();
}

std::size_t calibrate(Quantizer& quantizer, const Network& network, std::span<const fs::path> files,
                      const Preprocessing& preprocessing,
                      const std::function<void(std::size_t)>& progress) {
  std::size_t seen = 0;
  read_batches(
      network.inputs(), files, preprocessing,
      [](std::size_t /*file*/, const Error& error) { log_warning(error.what()); },
      [&](const std::vector<std::size_t>& members, const Tensor& batch) {
        quantizer.observe({batch});
        seen += members.size();
        if (progress) progress(members.back() + 1);
      });
  if (seen == 0) fail("none of the pictures for calibration can be read");
  return seen;
}

std::vector<fs::path> pictures_in(const fs::path& folder) {
  constexpr std::array kExtensions{".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm"};
  std::error_code error;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path& file = entry.path();
    const auto has = [&](const char* ending) {
      return strcasecmp(file.extension().c_str(), ending) == 0;
    };
    if (std::ranges::any_of(kExtensions, has) && !file.filename().string().starts_with('.') &&
        !entry.is_directory()) {
      files.push_back(file);
    }
  }
  if (error) fail("{}: cannot be listed: {}", folder.string(), error.message());
  if (files.empty()) fail("{}: holds no pictures ({})", folder.string(), join(kExtensions));
  std::ranges::sort(files);
  return files;
}

}  // namespace tandem::io
