ffi_source = custom_target(
  input: ['native/generate_ffi.py', '../include/tw.h'],
  output: '_ffi.c',
  command: [python, '@INPUT0@', '@OUTPUT@', '@INPUT1@'],
)

extension = {
  'include_directories': public_headers,
  'link_with': tw_shared,
  'limited_api': '3.11',
  'install': true,
  'install_rpath': '$ORIGIN/lib',
  'subdir': 'tw',
}
# cffi's output is not strict ISO C.
python.extension_module('_ffi', ffi_source, override_options: ['warning_level=1'], kwargs: extension)
python.extension_module(
  '_glue',
  'native/exchange.c',
  'native/glue.c',
  'native/load_values.c',
  'native/numpy_arrays.c',
  'native/numpy_memory.c',
  'native/products.c',
  'native/save_values.c',
  'native/torch_tensors.c',
  kwargs: extension,
)

foreach package : [meson.current_source_dir() / 'tw', kernels_package]
  fs = import('fs')
  foreach source : run_command(python, 'list_sources.py', package, check: true).stdout().splitlines()
    python.install_sources(fs.parent(package) / source, subdir: fs.parent(source))
  endforeach
endforeach
