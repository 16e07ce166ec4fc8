runnel_layer(session PUBLIC runnel_backends runnel_proto_rpc PRIVATE runnel_ops absl::synchronization)
