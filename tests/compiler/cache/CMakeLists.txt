runnel_test(cache runnel_compiler)
