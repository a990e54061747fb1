tandem_add_test(builder)
