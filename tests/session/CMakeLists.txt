runnel_test(session runnel_session runnel_ops)
