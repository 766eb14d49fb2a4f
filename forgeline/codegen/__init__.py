"""From a flat, lowered module to machine code, by way of LLVM text."""
