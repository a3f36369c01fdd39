"""Loops that are written as LLVM code, on vectors of a width that suits the processor.

Such a loop compiles in a few hundredths of a second, where Numba takes one or two, and a call costs
a tenth of a microsecond. Importing this package loads LLVM, but not Numba.
"""
