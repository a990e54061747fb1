"""Runs a Python program in which `import onnxruntime` gives `tandem.onnxruntime`."""

from tandem._stand_ins.installing import run_program

if __name__ == "__main__":
    run_program("onnxruntime")
