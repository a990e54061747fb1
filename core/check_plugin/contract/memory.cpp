// Buffers: copies, mapping, import and pinned memory.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"

namespace tandem::check {
namespace {

using Bytes = std::vector<std::byte>;

/// No multiple of any word size.
constexpr std::size_t kBytes = 4099;

Bytes numbered(std::size_t count, std::size_t first) {
  Bytes bytes(count);
  for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<std::byte>((first + i) % 251);
  return bytes;
}

backends::Device& with_buffers(const Session& session) {
  skip_unless(!session.device().has_host_memory(), "the device uses host memory");
  session.step("using a buffer");
  return session.device();
}

backends::Device& with_mapping(const Session& session) {
  skip_unless(session.device().info().memory == TANDEM_MEMORY_SHARED, "the device maps no memory");
  return with_buffers(session);
}

void check_copies(Session& session) {
  backends::Device& device = with_buffers(session);
  const Bytes whole = numbered(kBytes, 0);
  const Bytes head = numbered(13, 100);
  Bytes back(kBytes);
  const auto buffer = device.allocate(kBytes);
  const auto writer = device.create_queue();
  const auto reader = device.create_queue();
  device.write(writer.get(), buffer.get(), whole.data(), whole.size());
  device.write(writer.get(), buffer.get(), head.data(), head.size());
  finish(device, writer.get());
  device.read(reader.get(), buffer.get(), back.data(), kBytes - 1);
  finish(device, reader.get());

  Bytes expected = whole;
  std::ranges::copy(head, expected.begin());
  expected.back() = {};
  if (back != expected) fail("two writes on one queue do not read back on another");
}

void check_copies_between_buffers(Session& session) {
  backends::Device& device = with_buffers(session);
  skip_unless(device.copies_buffers(), "the device does not copy between its buffers");
  const Bytes content = numbered(kBytes, 0);
  Bytes expected = numbered(kBytes, 9);
  Bytes back(kBytes);
  const auto source = device.allocate(kBytes);
  const auto target = device.allocate(kBytes);
  const auto queue = device.create_queue();
  device.write(queue.get(), source.get(), content.data(), kBytes);
  device.write(queue.get(), target.get(), expected.data(), kBytes);
  finish(device, queue.get());
  for (const auto& [from, to, count] : {std::array<std::size_t, 3>{8, 260, 512}, {5, 1001, 77}}) {
    device.copy(queue.get(), source.get(), from, target.get(), to, count);
    std::copy_n(&content[from], count, &expected[to]);
  }
  device.read(queue.get(), target.get(), back.data(), kBytes);
  finish(device, queue.get());
  if (back != expected) fail("a copy between two buffers does not read back");
}

void check_mapping(Session& session) {
  backends::Device& device = with_mapping(session);
  const Bytes content = numbered(kBytes, 7);
  Bytes back(kBytes);
  const auto buffer = device.allocate(kBytes);
  const auto queue = device.create_queue();
  void* writable = device.map(queue.get(), buffer.get(), TANDEM_ACCESS_WRITE);
  finish(device, queue.get());
  std::memcpy(writable, content.data(), kBytes);
  device.unmap(queue.get(), buffer.get());
  device.read(queue.get(), buffer.get(), back.data(), kBytes);
  // This stays mapped, and is freed so.
  const void* readable = device.map(queue.get(), buffer.get(), TANDEM_ACCESS_READ);
  finish(device, queue.get());
  if (back != content) fail("what was written through a mapping does not read back");
  if (std::memcmp(readable, content.data(), kBytes) != 0) fail("a mapping shows other content");
}

void check_mapped_input(Session& session) {
  backends::Device& device = with_mapping(session);
  const Trial trial = session.probe();
  const Sample sample = session.sample(trial, 0);
  session.step("running on an input that is mapped for reading");
  const auto program = compile(device, trial);
  Execution execution(device, program.get(), trial);
  execution.load(sample);
  device.map(execution.queue(), execution.inputs()[0], TANDEM_ACCESS_READ);
  execution.run();
  device.unmap(execution.queue(), execution.inputs()[0]);
  execution.verify();
}

void check_import(Session& session) {
  backends::Device& device = with_mapping(session);
  const Trial trial = session.probe();
  const Sample sample = session.sample(trial, 0);
  session.step("running on imported memory");
  const auto program = compile(device, trial);
  Execution execution(device, program.get(), trial);
  skip_unless(execution.load(sample, Route::kImported), "the device imports no memory");
  execution.run();
  execution.verify();
}

void check_pinned_memory(Session& session) {
  backends::Device& device = with_buffers(session);
  const std::shared_ptr<std::byte> pinned = device.allocate_pinned(2 * kBytes);
  skip_unless(pinned != nullptr, "the device has no pinned memory");
  if (reinterpret_cast<std::uintptr_t>(pinned.get()) % 128 != 0) {
    fail("pinned memory is not aligned to 128 bytes");
  }
  std::ranges::copy(numbered(2 * kBytes, 0), pinned.get());
  const auto buffer = device.allocate(kBytes);
  const auto queue = device.create_queue();
  device.write(queue.get(), buffer.get(), pinned.get(), kBytes);
  device.read(queue.get(), buffer.get(), pinned.get() + kBytes, kBytes);
  finish(device, queue.get());
  if (std::memcmp(pinned.get() + kBytes, numbered(kBytes, 0).data(), kBytes) != 0) {
    fail("a copy through pinned memory does not read back");
  }
}

void check_impossible_allocation(Session& session) {
  backends::Device& device = with_buffers(session);
  session.step("allocating 2^60 bytes");
  try {
    device.allocate(std::size_t{1} << 60);
  } catch (const Error&) {
    in_context("after a failed allocation", [&] { check_copies(session); });
    return;
  }
  fail("an allocation of 2^60 bytes succeeds");
}

}  // namespace

void add_memory_checks(Checks& checks) {
  checks.push_back(contract("memory", "copies", check_copies));
  checks.push_back(contract("memory", "between-buffers", check_copies_between_buffers));
  checks.push_back(contract("memory", "mapping", check_mapping));
  checks.push_back(contract("memory", "mapped-input", check_mapped_input));
  checks.push_back(contract("memory", "import", check_import));
  checks.push_back(contract("memory", "pinned", check_pinned_memory));
  checks.push_back(contract("failures", "impossible-allocation", check_impossible_allocation));
}

}  // namespace tandem::check
