#include "launch.glsl"
#include "storage.glsl"
#include "arithmetic.glsl"
#include "functions.glsl"
