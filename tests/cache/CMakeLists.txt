tandem_add_test(cache)
