"""The compiled module, which lies beside the folder of plugins."""
