runnel_test(ops_io runnel_proto runnel_session)
