// Tandem as others get it: installed, packaged, or built inside their own project.
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "sdk/cube_network.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

using namespace tandem;
using namespace tandem::test;

namespace {

namespace fs = std::filesystem;

/// A folder outside the checkout, with a copy of the examples and a model for them.
class Workshop {
 public:
  Workshop() {
    setenv("SOURCE", source_path("").c_str(), 1);
    setenv("BUILD", build_path("").c_str(), 1);
    shell(
        R"(cp -r "$SOURCE"/examples/cube_plugin "$SOURCE"/examples/toy_plugin "$SOURCE"/examples/c_api .
             cp -r "$SOURCE"/examples/dense_plugin "$SOURCE"/examples/embedding .)");
    cube_network().save(folder / "cubes.onnx");
  }

  /// Each line must succeed. Returns all that they print.
  std::string shell(const std::string& script) const {
    folder.write("script", "cd \"$(dirname \"$0\")\"\nexec >log 2>&1\n" + script + "\n");
    const int status = std::system(("sh -e '" + (folder / "script").string() + "'").c_str());
    std::string log = read_text(folder / "log");
    CAPTURE(script, log);
    REQUIRE(status == 0);
    return log;
  }

  /// The prefix is moved before it is used, and its new name has a space.
  void install() const {
    shell(R"(cmake --install "$BUILD" --prefix "$PWD/first"
             mv first 'moved tree')");
  }

  /// A project that builds the examples with the Tandem that `declaration` brings in.
  void write_host_project(const std::string& declaration) const {
    folder.write("CMakeLists.txt",
                 "cmake_minimum_required(VERSION 3.25)\nproject(Host C CXX)\n" + declaration + R"(
      tandem_add_plugin(cube cube_plugin/cube.c)
      tandem_add_plugin(toy toy_plugin/toy.cpp)
      set_target_properties(cube PROPERTIES LIBRARY_OUTPUT_DIRECTORY ../cube_plugin/build)
      set_target_properties(toy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ../toy_plugin/build)
      add_executable(embedding embedding/embedding.cpp)
      target_link_libraries(embedding PRIVATE Tandem::tandem))");
  }

  /// Fetches from a repository of the working tree, so that uncommitted changes are tested too.
  void write_fetching_project() const {
    shell(R"(mkdir origin && cd origin
             for part in CMakeLists.txt LICENSE cmake core plugins; do cp -r "$SOURCE/$part" .; done
             git init -q -b main && git add .
             git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
               commit -qm Snapshot)");
    write_host_project(R"(include(FetchContent)
      FetchContent_Declare(Tandem GIT_REPOSITORY file://${CMAKE_SOURCE_DIR}/origin GIT_TAG main)
      FetchContent_MakeAvailable(Tandem))");
  }

  void check_split_run(const std::string& program) const {
    const std::string log = shell(program + " cubes.onnx embedding/tandem.toml");
    CHECK_THAT(log, contains("Relu_1 runs on toy:0"));
    CHECK_THAT(log, contains("second_cube runs on cube:0"));
    CHECK_THAT(log, contains("Conv_0 runs on x86:0") || contains("Conv_0 runs on neon:0"));
    CHECK_THAT(log, contains("first scores: -2 -1 0 1.5 258"));
  }

  void check_c_example(const std::string& program) const {
    CHECK_THAT(shell(program + " cubes.onnx config embedding/tandem.toml threads 1"),
               contains("[ 1 1 1 5 ] -2 -1 0 1.5 258"));
    CHECK_THAT(shell("! " + program + " absent.onnx"), contains("absent.onnx"));
  }

  TemporaryFolder folder;
};

bool has_command() { return fs::exists(build_path("bin/tandem")); }

}  // namespace

TEST_CASE("a moved installation builds and runs the examples", "[large]") {
  SKIP_UNLESS(has_command(), "the tandem command is not built");
  const Workshop workshop;
  workshop.install();
  workshop.shell(R"(for example in cube_plugin toy_plugin dense_plugin embedding c_api; do
                      cmake -G Ninja -S $example -B $example/build -DCMAKE_PREFIX_PATH="$PWD/moved tree"
                      cmake --build $example/build
                    done)");
  workshop.check_split_run("embedding/build/embedding");
  workshop.check_c_example("c_api/build/run_model");

  CHECK_THAT(workshop.shell(R"('moved tree/bin/tandem' check-plugin toy_plugin/build/toy.so \
                                 --require '*/Relu/*' --require '!*f16'
                               'moved tree/bin/tandem' check-plugin cube_plugin/build/cube.so)"),
             contains("claims none of these cases"));
  workshop.shell(R"('moved tree/bin/tandem' check-plugin dense_plugin/build/dense.so \
                      --case 'edges/MatMul/*')");
  CHECK_THAT(workshop.shell("'moved tree/bin/tandem' devices"),
             contains("moved tree/lib/tandem/reference.so"));
  CHECK_THAT(
      workshop.shell(R"sh('moved tree/bin/tandem' run lenet5 --plugin toy_plugin/build/toy.so \
                                 --devices toy,cpu "$(find 'moved tree/share' -name '*.png' | sort | head -1)")sh"),
      contains("toy:0"));
  workshop.shell(R"(! grep -rIF -e "$SOURCE" -e "$PWD/first" 'moved tree')");
}

TEST_CASE("pkg-config builds the examples", "[large]") {
  const Workshop workshop;
  workshop.shell(R"sh(cmake --install "$BUILD" --prefix "$PWD/first" && mv first moved
    export PKG_CONFIG_PATH="$PWD/moved/lib/pkgconfig"
    mkdir cube_plugin/build toy_plugin/build
    plugin="-shared -fPIC $(pkg-config --cflags tandem-plugin)"
    cc -std=c99 $plugin cube_plugin/cube.c -o cube_plugin/build/cube.so
    c++ -std=c++20 $plugin toy_plugin/toy.cpp -o toy_plugin/build/toy.so
    c++ -std=c++20 $plugin dense_plugin/dense.cpp $(pkg-config --libs tandem-plugin-common) -Wl,-z,defs
    c++ -std=c++20 embedding/embedding.cpp $(pkg-config --cflags --libs tandem) -o program
    cc -std=c99 -pedantic-errors c_api/run_model.c $(pkg-config --cflags --libs tandem-c) -o in_c)sh");
  workshop.check_split_run("LD_LIBRARY_PATH=moved/lib ./program");
  workshop.check_c_example("LD_LIBRARY_PATH=moved/lib ./in_c");
  workshop.check_c_example("LD_LIBRARY_PATH=moved/lib python3 c_api/run_model.py");
}

TEST_CASE("the installed headers stand alone", "[large]") {
  const Workshop workshop;
  workshop.install();
  workshop.folder.write("CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.25)
    project(Headers CXX)
    find_package(Tandem )" TANDEM_VERSION R"( REQUIRED)
    add_executable(headers headers.cpp)
    target_link_libraries(headers PRIVATE Tandem::tandem))");
  workshop.shell(
      R"(for header in 'moved tree'/include/tandem/*.hpp; do
                      echo "#include \"$header\""
                    done >headers.cpp
                    echo 'int main() {}' >>headers.cpp
                    cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$PWD/moved tree"
                    cmake --build build)");
}

TEST_CASE("the Vulkan plugin builds by itself against an installation", "[full]") {
  SKIP_UNLESS(has_command() && fs::exists(build_path("lib/tandem/vulkan.so")),
              "the Vulkan plugin is not built");
  const Workshop workshop;
  workshop.install();
  workshop.shell(R"sh(rm 'moved tree/lib/tandem/vulkan.so'
    cp -r "$SOURCE/plugins/vulkan" .
    cmake -G Ninja -S vulkan -B build -DCMAKE_PREFIX_PATH="$PWD/moved tree" -DCMAKE_UNITY_BUILD=ON
    cmake --build build
    cmake --install build --prefix "$PWD/moved tree"
    'moved tree/bin/tandem' check-plugin vulkan --case 'contract/*' --case 'edges/Relu/*' \
      --require '*/Relu/*' --require '!*f16')sh");
}

TEST_CASE("without the Vulkan SDK the build says so and goes on", "[large]") {
  CHECK_THAT(Workshop().shell(R"(cmake -G Ninja -S "$SOURCE" -B build -DTANDEM_BUILD_TESTS=OFF \
                                   -DCMAKE_DISABLE_FIND_PACKAGE_Vulkan=ON)"),
             contains("Left out: the Vulkan plugin"));
}

TEST_CASE("the library exports only its public API, and a plugin only its entry", "[large]") {
  const Workshop workshop;
  const std::string version = TANDEM_VERSION;
  CHECK_THAT(workshop.shell(R"(readelf -d "$BUILD/lib/libtandem.so")"),
             contains("soname: [libtandem.so." + version.substr(0, version.rfind('.')) + "]"));
  CHECK(workshop.shell(
            R"(nm -Dj --defined-only "$BUILD"/lib/tandem/*.so | grep -v : | sort -u | xargs)") ==
        "tandem_plugin_entry\n");

  CHECK_THAT(workshop.shell(R"(readelf -d "$BUILD/lib/libtandem_c.so")"),
             contains("soname: [libtandem_c.so.1]"));
  CHECK(workshop.shell(R"(nm -Dj --defined-only "$BUILD/lib/libtandem_c.so" | sort)") ==
        workshop.shell(
            R"(grep -oP 'tandem_\w+(?=\()' "$SOURCE/core/include/tandem/tandem.h" | sort)"));

  const std::string headers = workshop.shell(R"(cat "$SOURCE"/core/include/tandem/*.hpp)");
  std::istringstream symbols(workshop.shell(
      R"(nm -DCj --defined-only "$BUILD/lib/libtandem.so" | sed 's/^[a-z ]* for //; s/[[(].*//')"));
  int count = 0;
  for (std::string symbol; std::getline(symbols, symbol); ++count) {
    CAPTURE(symbol);
    REQUIRE(symbol.starts_with("tandem::"));
    const std::string name = symbol.substr(symbol.rfind(':') + 1);
    const bool is_declared = name.starts_with("operator") || name.starts_with('~') ||
                             headers.find(name + "(") != std::string::npos ||
                             headers.find("TANDEM_API " + name) != std::string::npos;
    CHECK(is_declared);
    CHECK_THAT(symbol, !contains("::State::"));
  }
  CHECK(count > 20);
}

TEST_CASE("the Debian package names its dependencies and works", "[large]") {
  SKIP_UNLESS(has_command() && fs::exists("/var/lib/dpkg/status"), "this needs Debian's tools");
  const Workshop workshop;
  const std::string depends = workshop.shell(R"(cpack --config "$BUILD/CPackConfig.cmake" >cpack.log
                                                dpkg-deb --field tandem_*.deb Depends)");
  for (const char* package :
       {"libtbb12", "libspdlog", "libprotobuf-lite", "libexif12", "libminizip1"}) {
    CHECK_THAT(depends, contains(package));
  }
  CHECK_THAT(depends, !contains("libopencl") && !contains("libvulkan"));
  CHECK_THAT(workshop.shell(R"(dpkg-deb --extract tandem_*.deb root
                               test -f root/usr/include/tandem/plugin.h
                               root/usr/bin/tandem devices)"),
             contains("root/usr/lib/tandem/reference.so"));
}

TEST_CASE("add_subdirectory and FetchContent give the same targets", "[large]") {
  const Workshop workshop;
  SECTION("add_subdirectory") {
    workshop.write_host_project("add_subdirectory($ENV{SOURCE} tandem)");
  }
  SECTION("FetchContent") { workshop.write_fetching_project(); }
  workshop.shell(R"(cmake -G Ninja -B build -DTANDEM_BUILD_OPENCL=OFF
                    ninja -C build cube
                    test -f cube_plugin/build/cube.so)");
}

TEST_CASE("a project that fetches Tandem builds and runs", "[full]") {
  const Workshop workshop;
  workshop.write_fetching_project();
  workshop.shell(R"sh(cmake -G Ninja -B build -DTANDEM_BUILD_OPENCL=OFF
                      ninja -C build -j "$(nproc)" embedding cube toy)sh");
  workshop.check_split_run("build/embedding");
}
