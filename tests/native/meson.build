math = meson.get_compiler('c').find_library('m')

# These link libtw.a, so that a test may reach inside it.
foreach source : [
  'test_api.c',
  'test_cgroup.cpp',
  'test_convert.c',
  'test_gemm.cpp',
  'test_sharing.cpp',
  'test_threads.cpp',
]
  name = source.split('.')[0]
  program = executable(
    name,
    source,
    include_directories: [public_headers, private_headers],
    link_with: tw_static,
    dependencies: [tw_dependencies, math],
  )
  test(name, program, args: files('../../bindings/go/testdata/model.pt'), timeout: 600)
endforeach

demo = executable(
  'demo',
  '../../examples/digits/c/demo.c',
  include_directories: public_headers,
  link_with: tw_shared,
)
test(
  'demo',
  demo,
  args: files('../../examples/digits/model.pt', '../../examples/digits/held_out.pt'),
  timeout: 600,
)
