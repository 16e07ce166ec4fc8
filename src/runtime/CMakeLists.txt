runnel_layer(runtime PUBLIC runnel_graph PRIVATE absl::synchronization absl::node_hash_map)
