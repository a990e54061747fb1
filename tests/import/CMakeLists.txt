tandem_add_test(import LIBRARIES tandem_io)
