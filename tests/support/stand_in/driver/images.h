// What cuModuleLoadData takes: PTX text, a fat binary or a cubin.
#pragma once

#include <string>

namespace standin {

// Returns the image's PTX, or "" if it has none. Fails if a real driver of that version couldn't
// run the image on a device of that capability.
std::string ptx_of_image(const void *image, int capability, int driver_version);

}  // namespace standin
