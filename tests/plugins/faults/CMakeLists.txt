tandem_add_test(faults)
