#include "frames.hpp"

#include <pybind11/stl.h>

#include <tandem/frames.hpp>

#include "networks/built_in.hpp"

namespace tandem::app {

void bind_frames(pybind11::module_& module) {
  pybind11::enum_<PixelFormat>(module, "PixelFormat")
      .value("rgb", PixelFormat::kRgb)
      .value("bgr", PixelFormat::kBgr)
      .value("nv12", PixelFormat::kNv12)
      .value("yuyv", PixelFormat::kYuyv);
  pybind11::enum_<ColourSpace>(module, "ColourSpace")
      .value("bt601", ColourSpace::kBt601)
      .value("bt709", ColourSpace::kBt709)
      .value("jpeg", ColourSpace::kJpeg);
  pybind11::enum_<Fit>(module, "Fit")
      .value("stretch", Fit::kStretch)
      .value("crop", Fit::kCrop)
      .value("letterbox", Fit::kLetterbox);
  pybind11::class_<FrameOptions>(module, "FrameOptions")
      .def(pybind11::init<PixelFormat, std::int64_t, std::int64_t, std::int64_t, ColourSpace, Fit,
                          double, float, std::array<float, 3>, std::array<float, 3>, bool,
                          std::string>());
  pybind11::class_<FrameMapping>(module, "FrameMapping").def("numbers", [](const FrameMapping& m) {
    return std::tuple(m.left, m.top, m.x_scale, m.y_scale, m.width, m.height);
  });
  module.def("built_in_preprocessing", [](const std::string& name) {
    const networks::BuiltIn* const network = networks::find_built_in(name);
    return network == nullptr ? io::Preprocessing{} : network->preprocessing;
  });
}

}  // namespace tandem::app
