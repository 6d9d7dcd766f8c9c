target_sources(muster PRIVATE
  flags.cc
  joiner.cc
  launcher.cc
  namesake.cc
  network.cc
  output/async_writer.cc
  output/node_output.cc
  output/worker_stream.cc
  report.cc
  roster.cc
  schedulers.cc
  settings.cc
  shared_stdin.cc
  supervisor.cc
  supervisor_driver.cc
  translate.cc
  worker_group.cc)
