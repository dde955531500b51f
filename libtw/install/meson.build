# The files by which pkg-config and CMake find the library. All their paths are relative, so an
# installation can move. A release's libtw.a holds the first two of these libraries itself.
system_libs = '-lstdc++ -lz -lm -ldl -pthread'
values = {
  'VERSION': meson.project_version(),
  'LIB_TO_INCLUDE': lib_to_include,
  'SYSTEM_LIBS': system_libs,
}

# CMake can't use the flag -l:FILE from pkg-config, so each library needs a name for a plain -l. A wheel
# can't hold the link libtw.so, and its auditors take any such file for a library. So the names are
# linker scripts, which end in .a.
aliases = {'libtw-static.a': 'libtw.a'}
shared_flag = '-ltw'
if get_option('python')
  aliases += {'libtw-shared.a': 'libtw.so.0'}
  shared_flag = '-ltw-shared'
endif

foreach name, libs : {
  'tw': '-L${libdir} -Wl,-rpath,${libdir} ' + shared_flag,
  'tw-static': '-L${libdir} -ltw-static ' + system_libs,
}
  configure_file(
    input: 'tw.pc.in',
    output: name + '.pc',
    configuration: values + {'NAME': name, 'LIBS': libs},
    install_dir: lib_dir / 'pkgconfig',
    install_tag: 'runtime',
  )
endforeach

foreach name : ['tw-config.cmake', 'tw-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: values,
    install_dir: lib_dir / 'cmake/tw',
    install_tag: 'runtime',
  )
endforeach

foreach alias, library : aliases
  configure_file(
    input: 'alias.ld.in',
    output: alias,
    configuration: {'LIBRARY': library},
    install_dir: lib_dir,
    install_tag: 'runtime',
  )
endforeach
