tandem_add_test(cpu)
