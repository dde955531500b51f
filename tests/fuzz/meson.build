# The fuzzer never multiplies, so it links only the objects outside ops, and the rest are not compiled.
reader_sources = []
foreach source : tw_sources
  if not source.contains('gemm')
    reader_sources += source
  endif
endforeach
reader = static_library('reader', objects: tw_static.extract_objects(reader_sources))

executable(
  'fuzz_reader',
  'fuzz_reader.cpp',
  include_directories: public_headers,
  link_with: reader,
  link_args: '-fsanitize=fuzzer',
  dependencies: tw_dependencies,
)
