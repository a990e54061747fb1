tandem_add_test(cache LIBRARIES tandem_simd)
