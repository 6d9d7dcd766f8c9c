target_sources(muster PRIVATE
  address.cc
  channel.cc
  dialer.cc
  http_backend.cc
  http_server.cc
  lease_marker.cc
  listener.cc
  master_link.cc
  message.cc
  paddle_routes.cc
  reactor.cc
  store_routes.cc
  stream.cc
  token.cc
  users.cc
  watch_poller.cc
  wire.cc)
