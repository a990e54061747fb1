"""Runs a Python program in which LiteRT's interpreter is `tandem.litert`."""

from tandem._stand_ins.installing import run_program

if __name__ == "__main__":
    run_program("litert")
