runnel_test(ops_batching)
