tandem_add_test(io LIBRARIES tandem_io)
