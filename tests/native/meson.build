math = meson.get_compiler('c').find_library('m')
digits = files('../../examples/digits/model.pt2', '../../examples/digits/held_out.pt')

# Models and their operators would double the time of the builds for TSan and for aarch64, so most tests
# link without them.
sources = []
foreach source : tw_sources
  is_for_products = source.contains('gemm') or source.contains('cuda')
  is_for_models = source.contains('model/') or source.startswith('api/model') or source.contains('attention')
  if is_for_products or not (is_for_models or source.startswith('ops/'))
    sources += source
  endif
endforeach
without_models = static_library(
  'without_models',
  objects: [tw_static.extract_objects(sources), kernel_objects],
  build_by_default: false,
)

# These link statically, so that a test may reach inside libtw. `meson test` builds the programs that it runs.
inside = {
  'build_by_default': false,
  'include_directories': [public_headers, private_headers],
  'link_with': without_models,
  'link_language': 'cpp',
  'dependencies': [tw_dependencies, math],
}
whole = inside + {'link_with': tw_static}

# A test's suite is its area, as in `make check AREA=NAME`.
foreach source, area : {
  'test_api.c': 'checkpoint',
  'test_cgroup.cpp': 'cpu',
  'test_convert.c': 'tensor',
  'test_copy.cpp': 'tensor',
  'test_exit.c': 'cpu',
  'test_packed_formats.cpp': 'gemm',
  'test_plan.cpp': 'gemm',
  'test_sharing.cpp': 'checkpoint',
}
  name = source.split('.')[0]
  program = executable(name, source, kwargs: inside)
  test(name, program, args: files('../../bindings/go/testdata/model.pt'), suite: area, timeout: 600)
endforeach

test_model = executable('test_model', 'test_model.c', kwargs: whole)
testdata = meson.project_source_root() / 'bindings/go/testdata'
test('test_model', test_model, workdir: testdata, suite: 'model', timeout: 600)

executable('mutate_seeds', '../fuzz/mutate_seeds.cpp', '../fuzz/fuzz_reader.cpp', kwargs: whole)
executable('agreement', 'agreement.cpp', kwargs: whole)

products = static_library(
  'products',
  'products/array.cpp',
  'products/oracle.cpp',
  'products/product.cpp',
  kwargs: inside,
)
on_products = inside + {'link_with': [products, without_models]}

# Instrumented and emulated builds are slow, and so run fewer rounds. One pass over the edges takes 5.
edge_rounds = sanitized or meson.is_cross_build() ? '--rounds=5' : '--rounds=10'
rounds = meson.is_cross_build() ? '--rounds=1' : edge_rounds

gemm_suites = ['edges', 'shapes', 'values', 'indices', 'determinism']
gemm_sources = ['test_gemm.cpp']
foreach suite : gemm_suites
  gemm_sources += 'products' / suite + '.cpp'
endforeach
test_gemm = executable('test_gemm', gemm_sources, kwargs: on_products)
foreach suite : gemm_suites
  arguments = [suite == 'edges' ? edge_rounds : rounds, suite]
  test('test_gemm_' + suite, test_gemm, args: arguments, suite: 'gemm', timeout: 600)
endforeach

foreach name : sanitized ? ['test_threads'] : ['test_threads', 'test_allocations']
  program = executable(name, name + '.cpp', kwargs: on_products)
  test(name, program, args: rounds, suite: 'gemm', timeout: 600)
endforeach

demo = executable(
  'demo',
  '../../examples/digits/c/demo.c',
  build_by_default: false,
  include_directories: public_headers,
  link_with: tw_shared,
)
test('demo', demo, args: digits, suite: 'model', timeout: 600)
