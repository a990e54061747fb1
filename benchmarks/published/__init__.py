"""Published models, which a test compares with their home runtimes and a benchmark times."""
